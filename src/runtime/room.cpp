#include "runtime/room.h"

#include <algorithm>

#include "base/log.h"

namespace pumice::runtime {
namespace {

double megabytes(int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace

void require_room(gpu::Gpu& gpu, const Needs& needs) {
  gpu::Memory& memory = gpu.memory();
  const int64_t all = needs.weights + needs.state;
  if (memory.has_room(all)) return;
  const int64_t on_host = std::min(needs.tables, free_host_bytes());
  // An integrated GPU's own memory is the host's too.
  const bool twice = gpu.caps().unified_memory && all > free_host_bytes();
  if (!twice && memory.has_room(all - on_host)) return;
  no_room("the model does not fit: it needs {:.0f} MB for weights{}, and {}{}",
          megabytes(needs.weights),
          needs.state == 0
              ? ""
              : fmt::format(" and {:.0f} MB for caches and other state", megabytes(needs.state)),
          memory.describe_room(),
          needs.tables == 0 ? ""
                            : fmt::format("; experts and embeddings, {:.0f} MB, could stay on the "
                                          "host, which has {:.0f} MB free",
                                          megabytes(needs.tables), megabytes(free_host_bytes())));
}

std::set<int> tables_for_host(gpu::Gpu& gpu, const compile::Setup& setup,
                              const std::vector<bool>& missing) {
  Needs needs{.weights = -setup.state_bytes, .state = setup.state_bytes};
  for (int i = 0; i < count(missing); ++i) needs.weights += missing[i] ? setup.regions[i].bytes : 0;
  for (const int i : setup.tables) needs.tables += missing[i] ? setup.regions[i].bytes : 0;
  require_room(gpu, needs);
  if (needs.tables == 0) return {};

  // Activations and caches need room too. A cache that may never be filled gets only so much.
  constexpr int64_t kMostForActivations = 512 << 20;
  const int64_t room = gpu.memory().stats().free;
  int64_t caches = 0;
  for (const auto& [region, bytes] : setup.growing_regions) caches += bytes;
  const int64_t spare = std::min(room / 8, kMostForActivations) + std::min(caches, room / 4);
  const int64_t excess = needs.weights + needs.state + spare - room;
  if (excess <= 0 || gpu.memory().has_room(room + excess)) return {};
  std::set<int> moved;
  int64_t bytes = 0;
  const int64_t most = free_host_bytes();
  for (const int i : setup.tables) {
    if (!missing[i] || bytes >= excess || bytes + setup.regions[i].bytes > most) continue;
    moved.insert(i);
    bytes += setup.regions[i].bytes;
  }
  if (moved.empty()) return {};
  log_line(fmt::format(
      "warning: the model's weights take {:.1f} MB, and {}. So {:.1f} MB of its experts and "
      "embeddings stay in host memory, which is slower",
      megabytes(needs.weights), gpu.memory().describe_room(), megabytes(bytes)));
  return moved;
}

}  // namespace pumice::runtime
