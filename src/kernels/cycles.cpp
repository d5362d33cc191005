#include "kernels/cycles.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"

namespace pumice::kernels {
namespace {

/// Even a device that tells nothing runs its threads in groups.
int lanes_of(const Footprint& footprint) {
  return footprint.subgroup != 0 ? footprint.subgroup : 32;
}

int subgroups_of(const Footprint& footprint) {
  return static_cast<int>(ceil_div(footprint.threads, lanes_of(footprint)));
}

}  // namespace

int resident_groups(const Footprint& footprint, const Capabilities& caps) {
  constexpr int kSharedGranule = 512;
  const Multiprocessor& has = caps.multiprocessor;
  const int words = subgroups_of(footprint) * lanes_of(footprint) * footprint.registers;
  const auto shared =
      static_cast<int>(round_up(std::max(footprint.shared_bytes, 1), kSharedGranule));
  return std::max(std::min({has.register_words / words, has.subgroups / subgroups_of(footprint),
                            has.shared_bytes / shared}),
                  1);
}

int pressure_of(const Footprint& footprint, const Capabilities& caps) {
  const int64_t words = int64_t{footprint.threads} * footprint.registers;
  return std::max(
      caps.pressure(footprint.registers, footprint.subgroup),
      static_cast<int>(ceil_div(words * caps.registers, caps.multiprocessor.register_words)));
}

bool fits(const Footprint& footprint, int registers, const Capabilities& caps) {
  // More would leave no room for a second workgroup on most GPUs.
  constexpr int kMostSharedBytes = 32768;
  return pressure_of(footprint, caps) <= registers &&
         footprint.threads <= caps.most_threads(footprint.subgroup) &&
         footprint.shared_bytes <= std::min(caps.shared_bytes, kMostSharedBytes) &&
         resident_groups(footprint, caps) * subgroups_of(footprint) >=
             caps.least_waves * caps.multiprocessor.simds;
}

double time_of(const Effort& effort, const Footprint& footprint, const Capabilities& caps) {
  constexpr double kLaunch = 3000;
  constexpr double kLatency = 600;
  constexpr double kBarrier = 40;
  constexpr double kCacheOverMemory = 4;
  // A subgroup's instruction takes a turn of the scheduler, whatever its width.
  constexpr double kLanesWorthOfIssue = 0.5;
  const Multiprocessor& has = caps.multiprocessor;
  const auto load = static_cast<double>(ceil_div(effort.groups, caps.multiprocessors));
  const double together = std::min<double>(load, resident_groups(footprint, caps));
  // The cycles in which all resident threads do one instruction. SIMDs without a subgroup idle.
  const double round = std::max<double>(together * subgroups_of(footprint), has.simds) *
                       (lanes_of(footprint) + kLanesWorthOfIssue) / has.lanes;
  // Arithmetic, loads and waiting overlap, but never perfectly.
  const double step =
      std::hypot(effort.instructions * round,
                 together * effort.loaded_bytes / (kCacheOverMemory * has.memory_bytes),
                 effort.waits * kLatency + effort.barriers * kBarrier) +
      effort.barriers * kBarrier / together;
  const double busy =
      load / together * (effort.steps * step + std::hypot(effort.ending * round, 2 * kLatency));
  const double streaming = effort.distinct_bytes / caps.multiprocessors / has.memory_bytes;
  return (kLaunch + std::hypot(busy, streaming)) / 1000;
}

}  // namespace pumice::kernels
