// The values that are made of others: concatenations and recurrences.
#include <algorithm>

#include "ir/analysis.h"

namespace pumice::ir {

bool uses_step(const Value& value) {
  bool found = value.layout.placed && uses_var(*value.layout.placed, kStepVar);
  value.for_each_expr([&](const Expr& expr) { found = found || uses_var(expr, kStepVar); });
  return found;
}

std::vector<ValueId> loops_of(const Graph& graph) {
  std::vector<ValueId> loops(graph.size(), -1);
  if (std::ranges::none_of(graph.values, &Value::is<Recurrence>)) return loops;
  // The planner adds values after their readers, so this cannot go by the order of the ids.
  const auto users = graph.users();
  std::vector<bool> repeated(graph.size());
  std::vector<ValueId> open;
  for (ValueId id = 0; id < graph.size(); ++id)
    if (uses_step(graph[id])) open.push_back(id);
  while (!open.empty()) {
    const ValueId id = open.back();
    open.pop_back();
    if (repeated[id] || graph[id].is<Recurrence>()) continue;
    repeated[id] = true;
    open.insert(open.end(), users[id].begin(), users[id].end());
  }
  for (ValueId loop = 0; loop < graph.size(); ++loop) {
    if (graph[loop].is<Recurrence>()) open = {loop};
    while (!open.empty()) {
      const std::vector<ValueId> sources = graph[open.back()].sources();
      open.pop_back();
      for (const ValueId id : sources)
        if (repeated[id] && std::exchange(loops[id], loop) < 0) open.push_back(id);
    }
  }
  return loops;
}

std::vector<Part> parts_of(const Graph& graph, ValueId id) {
  std::vector<Part> parts;
  const auto add = [&](const Expr& element, ValueId whole, int axis, const Index& start,
                       const Index& length) {
    parts.push_back({element, graph[whole].sizes, whole, axis, start});
    parts.back().sizes[axis] = length;
  };
  if (const auto* concat = graph[id].as<Concat>()) {
    Index start;
    for (int i = 0; i < count(concat->parts); ++i) {
      add(concat->parts[i], id, concat->axis, start, concat->lengths[i]);
      start = start + concat->lengths[i];
    }
  }
  if (const auto* carried = graph[id].as<Carried>()) add(carried->initial, id, 0, 0, 1);
  if (const auto* loop = graph[id].as<Recurrence>()) {
    for (int i = 0; i < count(loop->next); ++i) {
      const ValueId whole = loop->carried[i]->value;
      add(loop->next[i], whole, 0, (loop->step + 1) % graph[whole].sizes[0], 1);
    }
  }
  return parts;
}

}  // namespace pumice::ir
