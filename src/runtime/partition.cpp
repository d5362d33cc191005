#include "runtime/partition.h"

#include <algorithm>
#include <set>

namespace pumice::runtime {
namespace {

using ir::Graph;
using ir::Index;
using ir::Value;
using ir::ValueId;

bool is_given(const Value& value) { return value.primitive == ir::Primitive::Input || value.state; }

std::vector<int> symbols_in(const Graph& graph) {
  std::set<int> ids;
  const auto note = [&](const Index& index) {
    ir::for_each_atom(index, [&](const ir::Atom& atom) {
      if (atom.kind == ir::Atom::Kind::Symbol) ids.insert(atom.id);
    });
  };
  for (const ir::Requirement& requirement : graph.requirements) note(requirement.size);
  for (const Value& value : graph.values) {
    std::ranges::for_each(value.sizes, note);
    std::ranges::for_each(value.inner, note);
    value.for_each_expr([&](const ir::Expr& expr) {
      ir::for_each_node(expr,
                        [&](const ir::Expr& node) { std::ranges::for_each(node->indices, note); });
    });
  }
  return {ids.begin(), ids.end()};
}

/// The model that computes `outputs` from `inputs`.
Part extract(Graph graph, const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs) {
  Part part{.inputs = inputs, .outputs = outputs};
  graph.inputs = inputs;
  graph.outputs = graph.updates = {};
  for (const ValueId id : inputs) {
    Value& value = graph[id];
    value = {.primitive = ir::Primitive::Input,
             .dtype = value.dtype,
             .sizes = value.sizes,
             .origin = value.origin,
             .stored = value.dtype,
             .layout = ir::Layout::row_major(value.rank())};
  }
  for (const ValueId id : outputs) {
    graph[id].state = false;
    part.model.outputs.push_back({graph[id].origin, graph[id].dtype, graph[id].sizes});
    graph.outputs.push_back(graph.add({.dtype = graph[id].dtype,
                                       .sizes = graph[id].sizes,
                                       .body = graph.element(id),
                                       .pinned = true,
                                       .origin = graph[id].origin}));
  }
  graph.compact();

  // The symbols that a part does not use stay at 0, so they cause no new plans.
  part.symbols = symbols_in(graph);
  std::vector<ir::Range> ranges(part.symbols.empty() ? 0 : part.symbols.back() + 1, {0, 0});
  std::vector<ValueId> numbers;
  for (const int id : part.symbols) {
    ranges[id] = graph.symbols[id];
    part.model.inputs.push_back(
        {fmt::format("s{}", id), DType::Int64, {}, Index::symbol(id, ranges[id])});
    numbers.push_back(graph.add({.primitive = ir::Primitive::Input, .dtype = DType::Int64}));
  }
  for (const ValueId id : graph.inputs)
    part.model.inputs.push_back({graph[id].origin, graph[id].dtype, graph[id].sizes});
  graph.inputs.insert(graph.inputs.begin(), numbers.begin(), numbers.end());
  graph.symbols = std::move(ranges);
  part.model.graph = std::move(graph);
  return part;
}

class Partitioner {
 public:
  Partitioner(Graph graph, const std::vector<ir::HostStep>& steps)
      : graph_(std::move(graph)), steps_(steps) {}

  Partition run() && {
    demand_results();
    for (const Value& value : graph_.values) {
      const auto varies = [&](ValueId source) { return varies_[source]; };
      varies_.push_back(is_given(value) || std::ranges::any_of(value.sources(), varies));
    }
    // A part's inputs are demanded of earlier parts, so those come later.
    result_.parts.resize(steps_.size());
    for (int i = count(steps_) - 1; i >= 0; --i) {
      graph_.requirements = steps_[i].requirements;
      result_.parts[i] = part_between(i == 0 ? 0 : steps_[i - 1].end,
                                      i + 1 == count(steps_) ? graph_.size() : steps_[i].end);
    }
    std::vector<ValueId> state;
    for (const auto& update : result_.updates) state.push_back(update.to);
    graph_.requirements.clear();
    if (!state.empty()) result_.setup = extract(graph_, {}, state);
    return std::move(result_);
  }

 private:
  void demand_results() {
    for (const ValueId id : graph_.updates) {
      graph_[id].pinned = false;
      if (const auto state = std::exchange(graph_[id].overwrites, std::nullopt)) {
        // The copy is in the last part, which no call skips.
        const ValueId next = graph_.add(graph_[id]);
        result_.updates.push_back({*state, next});
        demanded_.insert(next);
      } else {
        demanded_.insert(id);
      }
    }
    for (const ValueId id : graph_.outputs) {
      graph_[id].pinned = false;
      demanded_.insert(id);
    }
    for (const ir::HostStep& step : steps_) {
      for (const auto& move : step.moves) demanded_.insert(move.from);
      for (const auto& assignment : step.assignments) {
        ir::for_each_node(assignment.value, [&](const ir::Expr& node) {
          if (node->op == ir::Op::Load) demanded_.insert(node->value);
        });
      }
    }
  }

  std::optional<Part> part_between(ValueId first, ValueId end) {
    std::vector<ValueId> outputs;
    std::copy_if(demanded_.lower_bound(first), demanded_.lower_bound(end),
                 std::back_inserter(outputs), [&](ValueId id) { return !is_given(graph_[id]); });
    if (outputs.empty()) return {};
    std::vector<ValueId> inputs;
    std::set<ValueId> seen(outputs.begin(), outputs.end());
    for (std::vector<ValueId> open = outputs; !open.empty();) {
      const std::vector<ValueId> sources = graph_[open.back()].sources();
      open.pop_back();
      for (const ValueId source : sources) {
        if (!seen.insert(source).second) continue;
        const bool comes_in = is_given(graph_[source]) || (source < first && varies_[source]);
        (comes_in ? inputs : open).push_back(source);
      }
    }
    demanded_.insert(inputs.begin(), inputs.end());
    return extract(graph_, inputs, outputs);
  }

  Graph graph_;
  const std::vector<ir::HostStep>& steps_;
  std::vector<bool> varies_;  ///< whether a value depends on an input or on state
  std::set<ValueId> demanded_;
  Partition result_;
};

}  // namespace

Partition partition(Graph graph, const std::vector<ir::HostStep>& steps) {
  return Partitioner(std::move(graph), steps).run();
}

}  // namespace pumice::runtime
