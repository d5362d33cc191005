#include "lower/batching.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace pumice::lower {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

enum class Kind : std::uint8_t { Same, Batched, Slotted, Shared };

std::vector<Kind> kinds_of(const Graph& graph, const Batch& batch) {
  std::vector<Kind> kinds(graph.size(), Kind::Same);
  std::vector<std::vector<ValueId>> sources;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const ValueId owner = graph.memory_owner(id);
    if (graph[owner].is_state())
      kinds[id] = batch.slotted.contains(owner) ? Kind::Slotted : Kind::Shared;
    sources.push_back(graph[id].sources());
  }
  kinds[batch.input] = Kind::Batched;
  const auto differs = [&](ValueId id) {
    return kinds[id] == Kind::Batched || kinds[id] == Kind::Slotted;
  };
  // What a batched value overwrites is batched too, which its other readers must then learn.
  for (bool again = true; std::exchange(again, false);) {
    for (ValueId id = 0; id < graph.size(); ++id) {
      if (kinds[id] == Kind::Same && std::ranges::any_of(sources[id], differs))
        kinds[id] = Kind::Batched;
      const std::optional<ValueId> old = graph[id].overwrites;
      if (kinds[id] != Kind::Batched || !old || kinds[*old] == Kind::Batched) continue;
      kinds[*old] = Kind::Batched;
      again = true;
    }
  }
  return kinds;
}

class Batcher {
 public:
  Batcher(Graph& graph, const Batch& batch)
      : graph_(graph), batch_(batch), kinds_(kinds_of(graph, batch)) {}

  void run() {
    for (ValueId id = 0; id < graph_.size(); ++id) {
      Value& value = graph_[id];
      const Kind kind = kinds_[id];
      if (kind == Kind::Same || (kind == Kind::Shared && !value.overwrites)) continue;
      if (kind != Kind::Batched && value.overwrites && value.is<Map>()) turn_into_scatter(value);
      value.is<Scatter>() ? batch_scatter(*value.as<Scatter>(), kind) : batch_axes(value);
      if (kind == Kind::Shared) continue;
      value.sizes.insert(value.sizes.begin(), kind == Kind::Batched ? batch_.size : batch_.slots);
      shift(value.layout.order);
      value.layout.order.insert(value.layout.order.begin(), 0);
    }
  }

 private:
  static void shift(std::vector<int>& axes) {
    for (int& axis : axes) ++axis;
  }

  static std::optional<Index> shifted(const Atom& atom) {
    if (atom.kind != Atom::Kind::Var || atom.id >= kStepVar) return {};
    return Index::var(atom.id + 1, atom.a);
  }

  Expr slot_of(const Index& member) const { return for_member(batch_.slot, member); }

  Expr for_member(const Expr& expr, const Index& member) const {
    return rewrite(expr, [&](const Expr& node) -> std::optional<Expr> {
      const Kind kind = node->op == Op::Load ? kinds_[node->value] : Kind::Same;
      if (kind == Kind::Same || kind == Kind::Shared) return {};
      Coords at = node->indices;
      at.insert(at.begin(),
                kind == Kind::Batched ? member : to_index(slot_of(member), batch_.slots));
      return load(node->value, node->dtype, std::move(at));
    });
  }

  void turn_into_scatter(Value& value) {
    const Index point = graph_.new_var(value.numel());
    const Coords coords = unflatten(point, value.sizes);
    Scatter scatter{.element = at(value.body(), coords), .valid = boolean(true), .point = point};
    for (const Index& coord : coords) scatter.target.push_back(from_index(coord));
    value.primitive = std::move(scatter);
  }

  void batch_scatter(Scatter& scatter, Kind kind) {
    const Index each = extent_of(scatter.point);
    const Index point = graph_.new_var(batch_.size * each);
    const Index member = point / each;
    const auto lift = [&](Expr& expr) {
      expr = for_member(ir::bind(expr, scatter.point, point % each), member);
    };
    lift(scatter.element);
    lift(scatter.valid);
    std::ranges::for_each(scatter.target, lift);
    scatter.point = point;
    if (kind != Kind::Shared) {
      scatter.target.insert(scatter.target.begin(),
                            kind == Kind::Batched ? from_index(member) : slot_of(member));
    }
  }

  void batch_axes(Value& value) {
    const Index member = value.is<SideOutput>() ? 0 : Index::var(0, batch_.size);
    value.transform_exprs(
        [&](const Expr& expr) { return for_member(substitute(expr, shifted), member); });
    if (auto* matmul = value.as<Matmul>()) {
      shift(matmul->rows);
      shift(matmul->columns);
      if (!uses_var(matmul->b, 0))
        matmul->rows.insert(matmul->rows.begin(), 0);
      else if (!uses_var(matmul->a, 0))
        matmul->columns.insert(matmul->columns.begin(), 0);
    } else if (auto* attention = value.as<Attention>()) {
      shift(attention->rows);
      ++attention->column;
    } else if (auto* recurrence = value.as<LinearRecurrence>()) {
      recurrence->state_row = slot_of(member);
    } else if (auto* scan = value.as<Scan>()) {
      ++scan->axis;
    } else if (auto* sort = value.as<Sort>()) {
      ++sort->axis;
    } else if (auto* fourier = value.as<Fourier>()) {
      ++fourier->axis;
    } else if (auto* concat = value.as<Concat>()) {
      ++concat->axis;
    } else if (!value.is<Map>() && !value.is<Input>() && !value.is<Uninitialized>() &&
               !value.is<SideOutput>()) {
      unsupported("{} cannot be batched; use max_batch=1", value.origin);
    }
  }

  Graph& graph_;
  const Batch& batch_;
  std::vector<Kind> kinds_;
};

}  // namespace

void add_batch_axis(Graph& graph, const Batch& batch) { Batcher(graph, batch).run(); }

}  // namespace pumice::lower
