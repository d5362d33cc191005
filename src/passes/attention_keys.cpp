// Less work on keys: query heads that share theirs, and masks that hide all from some key on.
#include <algorithm>
#include <cmath>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// An attention with an axis cut into groups of neighbours, if those have the same keys and values.
/// The position within the group becomes a new last axis.
std::optional<Value> grouped(Value value, int axis, int64_t group) {
  const int within = value.rank();
  value.sizes[axis] = value.sizes[axis] / group;
  value.sizes.emplace_back(group);
  Coords at = axes_of(value.sizes);
  at[axis] = at[axis] * group + at[within];
  at.pop_back();
  value.transform_exprs([&](const Expr& expr) { return ir::at(expr, at); });
  Attention& attention = *value.as<Attention>();
  if (uses_var(attention.key, within) || uses_var(attention.value, within)) return {};
  attention.rows.push_back(within);
  std::vector<int>& order = value.layout.order;
  order.insert(std::ranges::find(order, axis) + 1, within);
  return value;
}

/// An integer that `key` does not exceed where `condition` is as `holds` says.
Expr last_key(const Expr& condition, const Index& key, bool holds = true) {
  if (condition->op != Op::Call) return {};
  const Function* function = condition->function;
  if (function == &fn::bit_not) return last_key(condition->args[0], key, !holds);
  if (function == (holds ? &fn::bit_and : &fn::bit_or)) {
    const Expr first = last_key(condition->args[0], key, holds);
    return first ? first : last_key(condition->args[1], key, holds);
  }
  if (function != &fn::le && function != &fn::lt) return {};
  const Expr& bound = condition->args[holds ? 1 : 0];
  const Expr& side = condition->args[holds ? 0 : 1];
  if (!is_integer(bound->dtype) || uses_var(bound, key.as_atom()->id)) return {};
  // The keys of a window do not start at the first position.
  const bool shifted = side->op == Op::Call && side->function == &fn::add &&
                       side->dtype == DType::Int64 && !uses_var(side->args[1], key.as_atom()->id);
  if (!(shifted ? side->args[0] : side).same(from_index(key, bound->dtype))) return {};
  const Expr last = shifted ? bound - side->args[1] : bound;
  return (function == &fn::le) == holds ? last : last - 1;
}

/// Every key after `last` has `fill` for its score, or has it added to its score.
struct Mask {
  Expr last;
  double fill = 0;
};

/// A mask whose fill is `highest_fill` or less.
std::optional<Mask> mask_of(const Expr& score, const Index& key, double highest_fill) {
  if (score->op == Op::Cast && is_float(score->args[0]->dtype))
    return mask_of(score->args[0], key, highest_fill);
  for (const int side : {0, 1}) {
    if (score->op == Op::Call && score->function == &fn::add) {
      if (auto mask = mask_of(score->args[side], key, highest_fill)) return mask;
    }
    if (score->op != Op::Where) continue;
    const Expr& fill = score->args[1 + side];
    if (fill->op != Op::Constant || !(fill->real <= highest_fill)) continue;
    if (const Expr last = last_key(score->args[0], key, side == 1)) return Mask{last, fill->real};
  }
  return {};
}

/// `score` with the Maps that it reads put in, as far as those are cheap.
Expr with_masks_inlined(const Graph& graph, Expr score) {
  constexpr int kMostCost = 60;
  for (Expr before; !before || !before.same(score);) {
    before = score;
    score = rewrite(score, [&](const Expr& node) -> std::optional<Expr> {
      if (node->op != Op::Load || std::ranges::none_of(node->indices, &Index::varies)) return {};
      const Value& source = graph[node->value];
      if (!source.is<Map>() || source.pinned || source.body()->has_reduction) return {};
      return at(source.body(), node->indices);
    });
    if (cost(score) > kMostCost) return before;
  }
  return score;
}

}  // namespace

void group_queries(Graph& graph) {
  std::vector<Expr> elements(graph.size());
  const std::vector<bool> keeps_axes = have_side_outputs(graph);
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& value = graph[id];
    inline_loads(value, elements);
    if (!value.is<Attention>() || keeps_axes[id]) continue;
    // The heads of keys are repeated if their coordinates have a quotient.
    std::optional<Atom> quotient;
    for_each_node(value.as<Attention>()->key, [&](const Expr& node) {
      for (const Index& index : node->indices) {
        for_each_atom(index, [&](const Atom& atom) {
          const Atom* var = atom.a.as_atom();
          if (atom.kind == Atom::Kind::FloorDiv && atom.b.is_constant() && var != nullptr &&
              var->kind == Atom::Kind::Var && var->id < value.rank() &&
              var->a.multiple_of(atom.b.offset()))
            quotient = atom;
        });
      }
    });
    if (!quotient) continue;
    const int axis = quotient->a.as_atom()->id;
    auto regrouped = grouped(value, axis, quotient->b.offset());
    if (!regrouped) continue;
    Coords at = axes_of(value.sizes);
    at.push_back(at[axis] % quotient->b);
    at[axis] = at[axis] / quotient->b;
    elements[id] = load(id, value.dtype, at);
    value = *std::move(regrouped);
  }
}

double highest_fill(const Attention& attention) {
  // A product may well make up for a fill such as -1e9, whose keys are therefore all computed.
  constexpr double kLowestFloats = -1e38;
  return attention.precision.dtype == DType::Float16 ? -kLargestHalf : kLowestFloats;
}

void limit_keys(Graph& graph) {
  for (Value& value : graph.values) {
    Attention* attention = value.as<Attention>();
    if (attention == nullptr) continue;
    const Index& key = attention->key_var;
    const Index keys = extent_of(key);
    const Expr score = with_masks_inlined(graph, attention->score);
    const auto mask = mask_of(score, key, highest_fill(*attention));
    if (!mask) continue;
    const Expr& last = mask->last;
    Expr seen = (last >= 0) & (last < from_index(keys, last->dtype));
    if (std::isfinite(mask->fill)) {
      // Other masks may push all earlier keys down as far, and the later ones then have weight too.
      const Expr offset = replace(score, result(DType::Float32), real(0));
      seen = seen & (ir::bind(offset, key, to_index(last, keys)) > mask->fill / 16);
    }
    bool needs_dot_product = false;
    for_each_node(seen, [&](const Expr& node) { needs_dot_product |= node->op == Op::Result; });
    if (needs_dot_product) continue;
    Expr& limit = attention->key_limit;
    limit = where(seen, minimum(cast(last, DType::Int32) + 1, limit), limit);
    attention->score = score;
  }
  graph.compact();
}

}  // namespace pumice::passes
