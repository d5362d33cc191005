#include <map>

#include "ir/analysis.h"
#include "plan/plan.h"

namespace pumice::plan {
namespace {

using ir::ValueId;

struct Use {
  int roles = 0;  ///< as an input or an output
  int steps = 0;
  bool barred = false;
};

/// Whether a step's tensors must lie in the arena, where they can share bindings and are recorded
/// once.
bool needs_arena(const ir::Value& value, bool in_loop, const Settings& settings) {
  constexpr int kOwnBindings = 3;  // its result, a side output and the status word
  const bool recorded_anew = settings.direct_ports == DirectPorts::Large;
  const int most = std::min(settings.caps.storage_buffers - kOwnBindings, recorded_anew ? 12 : 60);
  return count(value.sources()) > most || value.is<ir::Custom>() || (in_loop && recorded_anew);
}

std::map<ValueId, Use> uses_of(const ir::Graph& graph, std::span<const ValueId> work,
                               const Settings& settings) {
  std::map<ValueId, Use> uses;
  const std::vector<ValueId> loops = ir::loops_of(graph);
  for (const auto* side : {&graph.inputs, &graph.outputs})
    for (const ValueId id : *side) ++uses[graph.memory_owner(id)].roles;
  for (const ValueId step : work) {
    const ir::Value& value = graph[step];
    if (value.is<ir::Concat>() || value.is<ir::Uninitialized>()) continue;
    std::vector<ValueId> touched = value.sources();
    touched.push_back(step);
    const bool crowded = needs_arena(value, loops[step] >= 0, settings);
    for (const ValueId id : touched) {
      const ValueId owner = graph.memory_owner(id);
      Use& use = uses[owner];
      ++use.steps;
      const bool changes_input = graph[owner].is<ir::Input>() && id != owner;
      // Only the new contents of an input may go to the caller's memory.
      const bool is_update = settings.direct_ports == DirectPorts::All &&
                             std::ranges::count(graph.outputs, id) != 0 && graph[id].is<ir::Map>();
      use.barred |= crowded || graph[owner].layout.is_texture() || (changes_input && !is_update);
    }
  }
  return uses;
}

}  // namespace

std::vector<ValueId> choose_direct_ports(const ir::Graph& graph, std::span<const ValueId> work,
                                         std::span<const ir::Range> symbols,
                                         const Settings& settings) {
  // Recording a step takes about as long as copying this much.
  constexpr int64_t kBytesForStep = 512 << 10;
  constexpr int64_t kLargeTemporary = 64 << 10;
  const DirectPorts kind = settings.direct_ports;
  if (kind == DirectPorts::None || (kind == DirectPorts::Large && has_few_bindings(settings.caps)))
    return {};
  std::vector<ValueId> direct;
  for (const auto& [id, use] : uses_of(graph, work, settings)) {
    const int64_t bytes = ir::upper_bound(graph[id].numel() * item_size(graph[id].stored), symbols);
    bool wanted = use.roles > 0;
    if (kind == DirectPorts::Temporaries) wanted = use.roles == 0 && bytes >= kLargeTemporary;
    if (kind == DirectPorts::Large)
      wanted = use.roles == 1 && use.steps > 0 && bytes >= (use.steps + 1) * kBytesForStep;
    if (wanted && !use.barred) direct.push_back(id);
  }
  return direct;
}

}  // namespace pumice::plan
