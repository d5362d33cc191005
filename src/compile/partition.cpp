#include "compile/partition.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/analysis.h"

namespace pumice::compile {
namespace {

using ir::Expr;
using ir::Graph;
using ir::Index;
using ir::Value;
using ir::ValueId;
using Ids = std::vector<ValueId>;

std::set<ValueId> read_by_host(const ir::Lowered& model) {
  std::set<ValueId> ids(model.graph.outputs.begin(), model.graph.outputs.end());
  for (const ir::HostStep& step : model.host_steps) {
    for (const auto& move : step.moves) ids.insert(move.from);
    for (const auto& assignment : step.assignments)
      for (const ValueId id : ir::sources_of(assignment.value)) ids.insert(id);
  }
  return ids;
}

/// The stage that computes `outputs` and `updates` from `inputs`.
Stage extract(Graph graph, const Ids& inputs, const Ids& outputs, const Ids& updates) {
  Stage stage{.inputs = inputs, .outputs = outputs};
  graph.inputs = inputs;
  graph.outputs.clear();
  graph.updates = updates;
  for (const ValueId id : inputs) {
    Value& value = graph[id];
    value = {.primitive = ir::Input{},
             .dtype = value.dtype,
             .sizes = value.sizes,
             .origin = value.origin,
             .stored = value.dtype,
             .layout = ir::Layout::row_major(value.rank())};
  }
  for (const ValueId id : outputs) {
    stage.model.outputs.push_back({graph[id].origin, graph[id].dtype, graph[id].sizes});
    graph.add_output(id);
  }
  graph.compact();

  // The symbols that a stage does not use stay at 0, so they cause no new plans.
  std::set<int> used;
  for (const ir::Requirement& one : graph.requirements) used.merge(ir::symbols_in({&one.size, 1}));
  for (const Value& value : graph.values) used.merge(ir::symbols_in(value));
  stage.symbols.assign(used.begin(), used.end());
  std::vector<ir::Range> ranges(used.empty() ? 0 : stage.symbols.back() + 1, {0, 0});
  Ids numbers;
  for (const int id : used) {
    ranges[id] = graph.symbols[id];
    stage.model.inputs.push_back(
        {fmt::format("s{}", id), DType::Int64, {}, Index::symbol(id, ranges[id])});
    numbers.push_back(graph.add({.primitive = ir::Input{}, .dtype = DType::Int64}));
  }
  for (const ValueId id : graph.inputs)
    stage.model.inputs.push_back({graph[id].origin, graph[id].dtype, graph[id].sizes});
  graph.inputs.insert(graph.inputs.begin(), numbers.begin(), numbers.end());
  graph.symbols = std::move(ranges);
  stage.model.graph = std::move(graph);
  return stage;
}

/// State stays where it is. A call that fails must leave it as it was, so a stage that scatters
/// into it saves what it overwrites, and state that is replaced whole waits for the end of the
/// call.
class Partitioner {
 public:
  explicit Partitioner(const ir::Lowered& model)
      : graph_(model.graph), steps_(model.host_steps), demanded_(read_by_host(model)) {
    for (const Value& value : graph_.values) {
      const auto varies = [&](ValueId source) { return varies_[source]; };
      varies_.push_back(value.is<ir::Input>() || value.is_state() ||
                        std::ranges::any_of(value.sources(), varies));
    }
  }

  std::vector<Stage> run() && {
    const ValueId size = graph_.size();
    for (const ValueId id : graph_.outputs) graph_[id].pinned = false;
    Ids replacements;
    for (const ValueId id : graph_.updates) {
      if (!graph_[id].overwrites) checks_.insert(id);
      if (!graph_[id].overwrites || scatters_into_state(id)) continue;
      replacements.push_back(id);
      if (ir::is_view(graph_[id])) graph_[graph_[id].body()->value].pinned = false;
    }
    // A stage's inputs are demanded of earlier stages, so those come later.
    graph_.requirements.clear();
    add_stage(count(steps_), size, {}, replacements);
    for (int step = count(steps_) - 1; step >= 0; --step)
      add_between(step, step == 0 ? 0 : steps_[step - 1].end,
                  step + 1 == count(steps_) ? size : steps_[step].end);
    std::ranges::reverse(stages_);
    return std::move(stages_);
  }

 private:
  bool scatters_into_state(ValueId id) const {
    return graph_[id].is<ir::Scatter>() && graph_[graph_.memory_owner(id)].is_state();
  }

  void add_between(int step, ValueId first, ValueId end) {
    Ids updates;
    Ids saved;
    std::map<ValueId, ValueId> restored;  // by state
    for (ValueId id = first; id < end; ++id) {
      graph_[id].redirect([&](ValueId source) {
        return source < first && scatters_into_state(source) ? graph_.memory_owner(source) : source;
      });
      if (checks_.contains(id) || scatters_into_state(id)) updates.push_back(id);
      if (!scatters_into_state(id) || graph_[id].numel().is(0)) continue;
      const ValueId state = graph_.memory_owner(id);
      ValueId& latest = restored.try_emplace(state, state).first->second;
      latest = add_undo(id, latest, saved);
    }
    Ids undone;
    for (const auto& [state, latest] : restored) undone.push_back(latest);
    graph_.requirements.clear();
    if (!undone.empty()) {
      stages_.push_back(extract(graph_, saved, {}, undone));
      stages_.back().step = step;
      stages_.back().undoes = true;
    }
    // What is saved comes first, so that it is read before anything is scattered.
    Ids outputs = saved;
    std::copy_if(demanded_.lower_bound(first), demanded_.lower_bound(end),
                 std::back_inserter(outputs),
                 [&](ValueId id) { return !graph_[id].is<ir::Input>(); });
    graph_.requirements = steps_[step].requirements;
    add_stage(step, first, outputs, updates);
  }

  /// Adds to `saved` where a scatter writes and what is there before, and returns a scatter over
  /// `latest` that puts this back.
  ValueId add_undo(ValueId id, ValueId latest, Ids& saved) {
    const Value value = graph_[id];
    const ir::Scatter& scatter = *value.as<ir::Scatter>();
    const ir::Shape writes{extent_of(scatter.point)};
    const auto save = [&](DType dtype, const Expr& element, const Expr& otherwise) {
      const Expr body = guard(scatter.valid, element, otherwise);
      saved.push_back(
          graph_.add({.primitive = ir::Map{ir::bind(body, scatter.point, ir::axes_of(writes)[0])},
                      .dtype = dtype,
                      .sizes = writes,
                      .origin = "what is overwritten by " + value.origin}));
      return ir::load(saved.back(), dtype, {scatter.point});
    };
    ir::Coords at;
    for (const Expr& coord : scatter.target) at.push_back(to_index(coord, value.sizes[at.size()]));
    const Expr position = save(DType::Int32, from_index(ir::flatten(at, value.sizes)),
                               ir::constant(-1, DType::Int32));
    ir::Scatter undo{
        .element = save(value.dtype, ir::load(graph_.memory_owner(id), value.dtype, at),
                        ir::constant(0, value.dtype)),
        .valid = position >= 0,
        .point = scatter.point};
    for (const Index& coord : ir::unflatten(to_index(position, value.numel()), value.sizes))
      undo.target.push_back(from_index(coord));
    return graph_.add({.primitive = undo,
                       .dtype = value.dtype,
                       .sizes = value.sizes,
                       .overwrites = latest,
                       .origin = value.origin});
  }

  /// What varies and comes before `first` is an input.
  void add_stage(int step, ValueId first, const Ids& outputs, const Ids& updates) {
    Ids open = outputs;
    open.insert(open.end(), updates.begin(), updates.end());
    if (open.empty()) return;
    Ids inputs;
    for (std::set<ValueId> seen(open.begin(), open.end()); !open.empty();) {
      const Ids sources = graph_[open.back()].sources();
      open.pop_back();
      for (const ValueId source : sources) {
        if (!seen.insert(source).second) continue;
        const bool comes_in = graph_[source].is<ir::Input>() ||
                              (source < first && varies_[source] && !graph_[source].is_state());
        (comes_in ? inputs : open).push_back(source);
      }
    }
    demanded_.insert(inputs.begin(), inputs.end());
    stages_.push_back(extract(graph_, inputs, outputs, updates));
    stages_.back().step = step;
  }

  Graph graph_;
  const std::vector<ir::HostStep>& steps_;
  std::set<ValueId> demanded_;
  std::set<ValueId> checks_;  ///< the updates that only assert something
  std::vector<bool> varies_;  ///< whether a value depends on an input or on state
  std::vector<Stage> stages_;
};

}  // namespace

void drop_unused(ir::Lowered& model) {
  Graph& graph = model.graph;
  std::set<ValueId> used = read_by_host(model);
  used.insert(graph.inputs.begin(), graph.inputs.end());
  used.insert(graph.updates.begin(), graph.updates.end());
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    if (!used.contains(id)) graph[id] = {};
    for (const ValueId source : graph[id].sources()) used.insert(source);
  }
}

std::vector<Stage> partition(ir::Lowered& model) {
  std::vector<Stage> stages;
  if (!model.host_steps.empty()) stages = Partitioner(model).run();
  std::vector<Value> values = std::exchange(model.graph.values, {});
  if (model.host_steps.empty()) {
    stages.push_back({model});
    stages[0].model.graph.values = std::move(values);
    stages[0].model.graph.compact();
  } else {
    // Nothing but the inputs is known before the first step, so these are the inputs' own.
    model.graph.requirements = model.host_steps.front().requirements;
  }
  return stages;
}

}  // namespace pumice::compile
