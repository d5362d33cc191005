// Lowering copies a tensor before each scatter into it, and copies the result back if the tensor is
// state. A KV cache cannot afford either.

#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// The copies and scatters that lead from some state to its update, the last first. Nothing else
/// may read a version that a scatter then changes.
std::vector<ValueId> versions_before(const Graph& graph, ValueId update,
                                     const std::vector<std::vector<ValueId>>& users) {
  const ValueId state = graph[update].overwrites.value();
  std::vector<ValueId> versions;
  bool changes = false;
  for (ValueId id = update; id != state;) {
    const Value& value = graph[id];
    const bool scatters = value.is<Scatter>();
    const auto before = scatters ? value.overwrites : original_of(graph, value);
    changes |= scatters;
    const std::size_t readers =
        before == state ? 2 : 1;  // The update counts as one of the state's.
    if (!before || (changes && users[*before].size() != readers)) return {};
    versions.push_back(id);
    id = *before;
  }
  return changes ? versions : std::vector<ValueId>{};
}

}  // namespace

void update_in_place(Graph& graph) {
  const auto users = graph.users();
  std::vector<Expr> in_place(graph.size());
  for (ValueId& update : graph.updates) {
    if (!graph[update].overwrites || !graph[*graph[update].overwrites].is_state()) continue;
    const std::vector<ValueId> versions = versions_before(graph, update, users);
    if (versions.empty()) continue;
    ValueId latest = *graph[update].overwrites;
    for (auto id = versions.rbegin(); id != versions.rend(); ++id) {
      Value& value = graph[*id];
      if (value.is<Scatter>()) {
        value.overwrites = std::exchange(latest, *id);
      } else {
        value.set_body(in_place[*id] = graph.element(latest));
        value.overwrites.reset();
        value.pinned = false;
      }
    }
    update = latest;
  }
  for (Value& value : graph.values) inline_loads(value, in_place);
}

}  // namespace pumice::passes
