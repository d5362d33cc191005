#include <map>

#include "ir/analysis.h"
#include "plan/plan.h"

namespace pumice::plan {

using ir::ValueId;

std::vector<ValueId> choose_direct_ports(const ir::Graph& graph, std::span<const ValueId> work,
                                         std::span<const ir::Range> symbols) {
  // Recording a step takes about as long as copying this much.
  constexpr int64_t kBytesForStep = 512 << 10;
  constexpr int kMostSources = 12;
  struct Port {
    int roles = 0;
    int steps = 0;
    bool barred = false;
  };
  std::map<ValueId, Port> ports;
  const std::vector<ValueId> loops = ir::loops_of(graph);
  for (const auto* side : {&graph.inputs, &graph.outputs})
    for (const ValueId id : *side) ++ports[graph.memory_owner(id)].roles;
  for (const ValueId step : work) {
    const ir::Value& value = graph[step];
    if (value.is<ir::Concat>() || value.is<ir::Uninitialized>()) continue;
    std::vector<ValueId> touched = value.sources();
    const bool crowded =
        count(touched) > kMostSources || value.is<ir::Custom>() || loops[step] >= 0;
    touched.push_back(step);
    for (const ValueId id : touched) {
      const auto found = ports.find(graph.memory_owner(id));
      if (found == ports.end()) continue;
      const ir::Value& owner = graph[found->first];
      Port& port = found->second;
      ++port.steps;
      port.barred |=
          crowded || owner.layout.is_texture() || (owner.is<ir::Input>() && id != found->first);
    }
  }
  std::vector<ValueId> direct;
  for (const auto& [id, port] : ports) {
    const int64_t bytes = ir::upper_bound(graph[id].numel() * item_size(graph[id].stored), symbols);
    if (port.roles == 1 && port.steps > 0 && !port.barred &&
        bytes >= (port.steps + 1) * kBytesForStep)
      direct.push_back(id);
  }
  return direct;
}

}  // namespace pumice::plan
