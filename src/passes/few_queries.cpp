#include "passes/few_queries.h"

#include <algorithm>

#include "ir/attention.h"
#include "passes/inlining.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)
using Operand = AttentionOperand;

namespace {

struct Part {
  Expr result;
  Expr highest;
  Expr total;
};

/// Lets several workgroups share the keys of each query. The attention becomes a Map that joins
/// their results.
void split_keys(Graph& graph, ValueId id, int64_t splits) {
  Value parts = graph[id];
  const int column = parts.columns[0];
  const Coords axes = axes_of(parts.sizes);
  const Index width = parts.sizes[column];
  const Expr empty_row = parts.operands[Operand::EmptyRow];
  parts.sizes[column] = width + kStatistics;
  parts.body = result(DType::Float32);
  parts.transform_exprs([&](const Expr& expr) { return at(expr, axes_of(parts.sizes)); });
  parts.operands.push_back(integer_constant(splits, DType::Int32));
  std::vector<int>& order = parts.layout.order;
  std::erase(order, column);
  order.insert(order.begin(), parts.rank());
  order.push_back(column);
  parts.sizes.emplace_back(splits);
  parts.dtype = DType::Float32;
  parts.pinned = false;
  parts.overwrites.reset();
  const ValueId parts_id = graph.add(std::move(parts));

  const auto over_parts = [&](const Function& function, const Expr& initial, const auto& element) {
    Coords at = axes;
    at.push_back(graph.new_var(splits));
    const auto column_at = [&](const Index& position) {
      at[column] = position;
      return load(parts_id, DType::Float32, at);
    };
    const Part part{column_at(axes[column]), column_at(width), column_at(width + 1)};
    return fold(function, at.back(), element(part), initial);
  };
  const Expr never = lowest(DType::Float32);
  const Expr zero = constant(0, DType::Float32);
  const Expr top = over_parts(fn::max, never, [](const Part& part) { return part.highest; });
  const auto weight = [&](const Part& part) {
    return call(fn::exp, {part.highest - where(equal(top, never), zero, top)}) * part.total;
  };
  const Expr total = over_parts(fn::add, zero, weight);
  // A part without keys has written nothing but its statistics.
  const Expr sum = over_parts(fn::add, zero, [&](const Part& part) {
    return weight(part) * guard(part.total > 0, part.result, zero);
  });
  Value& merge = graph[id];
  merge.primitive = Primitive::Map;
  merge.body = replace(merge.body, result(DType::Float32),
                       where(equal(total, 0), empty_row, sum * (1 / total)));
  merge.operands.clear();
  merge.inner.clear();
}

/// A load from a cache to which one whole position has been written.
struct Forwarded {
  Expr old;
  Expr fresh;
  Expr position;
  Expr valid;
};

std::optional<Forwarded> forwarded(const Graph& graph, const Expr& read, const Index& key) {
  if (read->op != Op::Load) return {};
  const Value& scatter = graph[read->value];
  if (scatter.primitive != Primitive::Scatter || scatter.function != nullptr ||
      !graph[scatter.overwrites.value()].state || scatter.inner[0].is(0))
    return {};
  const auto axis =
      std::find(read->indices.begin(), read->indices.end(), key) - read->indices.begin();
  if (axis == scatter.rank()) return {};
  const Index& var = scatter.inner[0];
  Shape slice = scatter.sizes;
  slice[axis] = 1;
  const Coords written = unflatten(var, slice);
  Coords at = read->indices;
  at[axis] = 0;
  const Expr& position = scatter.operands[2 + axis];
  bool whole = var.as_atom()->a == product(slice) && !uses_var(position, var.as_atom()->id) &&
               !uses_var(scatter.operands[1], var.as_atom()->id);
  for (int i = 0; i < scatter.rank(); ++i) {
    whole &= i == axis || (scatter.operands[2 + i].same(from_index(written[i])) &&
                           !uses_var(at[i], key.as_atom()->id));
  }
  if (!whole) return {};
  // The scatter still makes its checks.
  const Expr valid = rewrite(scatter.operands[1], [](const Expr& node) {
    return node->op == Op::Check ? std::optional(node->args[0]) : std::nullopt;
  });
  return Forwarded{load(*scatter.overwrites, scatter.dtype, read->indices),
                   cast(ir::bind(scatter.operands[0], var, flatten(at, slice)), scatter.stored),
                   position, valid};
}

}  // namespace

bool split_attention(Graph& graph, std::span<const Range> symbols, const Capabilities& caps) {
  constexpr int64_t kLeastRows = 16;
  constexpr int64_t kLeastKeys = 64;
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    const Value& value = graph[id];
    if (value.primitive != Primitive::Attention || value.constant) continue;
    const Index& width = value.sizes[value.columns[0]];
    const int64_t rows = upper_bound(product(pick(value.sizes, value.rows)), symbols);
    if (rows <= 0 || !width.multiple_of(kStatistics)) continue;
    const int64_t batch = upper_bound(value.numel() / width, symbols) / rows;
    const int64_t groups = std::max<int64_t>(batch * ceil_div(rows, kLeastRows), 1);
    const int64_t splits =
        std::min({kMostSplits, caps.multiprocessors / groups,
                  upper_bound(value.inner[0].as_atom()->a, symbols) / kLeastKeys});
    if (splits > 1) split_keys(graph, id, splits);
  }
  return graph.size() > size;
}

bool forward_new_keys(Graph& graph) {
  const auto users = graph.users();
  // The write moves to the end of the call, so nothing else may read it.
  const auto is_private = [&](const Value& attention, const Expr& read) {
    const Value rest{
        .body = attention.body,
        .operands = {attention.operands[Operand::Query], attention.operands[Operand::Score],
                     attention.operands[Operand::KeyLimit]}};
    return users[read->value].size() == 1 && loads_of(rest, read->value).empty();
  };
  bool changed = false;
  for (Value& value : graph.values) {
    if (value.primitive != Primitive::Attention) continue;
    std::vector<Expr>& operands = value.operands;
    const auto key = forwarded(graph, operands[Operand::Key], value.inner[0]);
    const auto val = forwarded(graph, operands[Operand::Value], value.inner[0]);
    if (!key || !val || !key->position.same(val->position)) continue;
    if (!is_private(value, operands[Operand::Key]) || !is_private(value, operands[Operand::Value]))
      continue;
    operands[Operand::Key] = key->old;
    operands[Operand::Value] = val->old;
    operands.resize(Operand::NewKey, integer_constant(1, DType::Int32));
    operands.insert(operands.end(), {key->fresh, val->fresh,
                                     where(key->valid & val->valid, key->position,
                                           integer_constant(-1, DType::Int32))});
    changed = true;
  }
  return changed;
}

}  // namespace pumice::passes
