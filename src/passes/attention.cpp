// Attention that a model spells out: a matmul, then a softmax, then another matmul.
#include <algorithm>
#include <cmath>

#include "ir/analysis.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

bool is(const Expr& node, Op op, const Function& function) {
  return node->op == op && node->function == &function;
}

bool is_rounding(const Expr& expr) {
  return expr->op == Op::Cast && expr->dtype == DType::Float32 &&
         expr->args[0]->dtype == DType::Float32;
}

/// The kernel keeps the weights of a softmax at least as precise as the `dtype` of the matmul that
/// they go into. A rounding to any other type is the model's own wish.
Expr without_rounding(Expr expr, DType dtype) {
  while (is_rounding(expr) && expr->target == dtype) expr = expr->args[0];
  return expr;
}

/// Whether `reduction` is `function` of `element` over all values of `key`.
bool reduces(const Expr& reduction, const Function& function, const Expr& element,
             const Index& key) {
  return is(reduction, Op::Reduce, function) &&
         reduction->indices[0].as_atom()->a == key.as_atom()->a &&
         !uses_var(reduction, key.as_atom()->id) &&
         ir::bind(reduction->args[0], reduction->indices[0], key).same(element);
}

/// Whether `condition` says that every score of a row is minus infinity. PyTorch's attention gives
/// zeros there, and its decomposition finds such rows by a reduction of their own.
bool finds_empty_row(const Graph& graph, Expr condition, const Expr& score, const Index& key) {
  const auto open = [&](const Expr& node) -> std::optional<Expr> {
    if (node->op != Op::Load || node->dtype != DType::Bool || !graph[node->value].is<Map>())
      return {};
    return at(graph[node->value].body(), node->indices);
  };
  constexpr int kMostSteps = 3;
  for (int step = 0; step < kMostSteps; ++step) condition = rewrite(condition, open);
  const Expr never = lowest(DType::Float32);
  if (is(condition, Op::Call, fn::eq))
    return condition->args[1].same(never) && reduces(condition->args[0], fn::max, score, key);
  return is(condition, Op::Call, fn::bit_not) &&
         reduces(condition->args[0], fn::max, ~equal(score, never), key);
}

/// If `weight` is the softmax of some expression over the variable `key`, returns that expression.
std::optional<Expr> softmax_argument(const Expr& weight, const Index& key) {
  if (!is(weight, Op::Call, fn::div)) return {};
  const Expr& power = weight->args[0];
  const Expr& total = weight->args[1];
  if (!is(power, Op::Call, fn::exp) || !is(power->args[0], Op::Call, fn::sub)) return {};
  const Expr& score = power->args[0]->args[0];
  const Expr& top = power->args[0]->args[1];
  const bool whole = reduces(top, fn::max, score, key) && reduces(total, fn::add, power, key);
  return whole ? std::optional(score) : std::nullopt;
}

/// The decomposition scales queries and keys. A whole KV cache would be copied for that.
void move_scale_to_score(const Graph& graph, Expr& operand, Expr& score) {
  if (operand->op != Op::Load || !graph[operand->value].is<Map>() || graph[operand->value].pinned)
    return;
  const Expr& body = graph[operand->value].body();
  if (!is(body, Op::Call, fn::mul) || body->args[0]->op != Op::Load ||
      body->args[1]->op != Op::Constant)
    return;
  // Beyond this, the sums might overflow or underflow in one order and not in the other.
  constexpr double kLargestScale = 1024;
  const double scale = std::abs(body->args[1]->real);
  if (!(scale <= kLargestScale && scale >= 1 / kLargestScale)) return;
  score = replace(score, result(DType::Float32), result(DType::Float32) * body->args[1]);
  operand = at(body->args[0], operand->indices);
}

/// The decomposition also makes a tensor of 0 and minus infinity from a mask of bools.
Expr with_bool_masks(const Graph& graph, const Expr& score) {
  return rewrite(score, [&](const Expr& node) -> std::optional<Expr> {
    if (node->op != Op::Load || !graph[node->value].is<Map>() || graph[node->value].pinned)
      return {};
    const Expr& body = graph[node->value].body();
    const auto is_leaf = [](const Expr& x) { return x->op == Op::Constant || x->op == Op::Load; };
    if (body->op != Op::Where || !std::ranges::all_of(body->args, is_leaf)) return {};
    return at(body, node->indices);
  });
}

std::optional<Attention> recognise(const Graph& graph,
                                   const std::vector<std::vector<ValueId>>& users,
                                   const Value& value) {
  const auto is_private = [&](const Expr& expr, int readers) {
    return expr->op == Op::Load && !graph[expr->value].pinned &&
           count(users[expr->value]) <= readers;
  };
  const Matmul& second = *value.as<Matmul>();
  const DType dtype = second.precision.dtype;
  const Expr weights = without_rounding(second.a, dtype);
  if (!is_private(weights, 1) || !graph[weights->value].is<Map>()) return {};
  const Index& key = second.k;
  const Expr weight = without_rounding(at(graph[weights->value].body(), weights->indices), dtype);
  const bool safe = weight->op == Op::Where && weight->args[1].is(0);
  const auto argument =
      softmax_argument(safe ? without_rounding(weight->args[2], dtype) : weight, key);
  if (!argument || (safe && !finds_empty_row(graph, weight->args[0], *argument, key))) return {};
  Expr scores = *argument;
  while (is_rounding(scores)) scores = scores->args[0];
  if (!is_private(scores, safe ? 2 : 1) || !graph[scores->value].is<Matmul>()) return {};

  const Matmul& first = *graph[scores->value].as<Matmul>();
  Attention found{.query = at(first.a, scores->indices),
                  .key = at(first.b, scores->indices),
                  .value = second.b,
                  .score = with_bool_masks(
                      graph, replace(*argument, scores, at(first.epilogue, scores->indices))),
                  .empty_row = real(safe ? 0 : NAN),
                  .key_limit = from_index(extent_of(key)),
                  .epilogue = second.epilogue,
                  .key_var = key,
                  .head_var = first.k};
  if (uses_var(found.query, key.as_atom()->id)) std::swap(found.query, found.key);
  for (Expr* operand : {&found.query, &found.key})
    move_scale_to_score(graph, *operand, found.score);
  // The decomposition widens 16-bit floats first, and some models do so for the scores alone.
  const DType half = item_size(dtype) == 2 ? dtype : value.dtype;
  const auto is_half = [&](const Expr& x, const Matmul& matmul) {
    return matmul.precision.dtype == half || holds_exactly(graph, x, half);
  };
  if (is_float(half) && item_size(half) == 2 && is_half(found.query, first) &&
      is_half(found.key, first) && is_half(found.value, second))
    found.precision.dtype = half;
  if (found.score->dtype != DType::Float32 || !found.find_axes(value.sizes)) return {};
  return found;
}

}  // namespace

void recognise_attention(Graph& graph) {
  const auto users = graph.users();
  for (Value& value : graph.values) {
    if (!value.is<Matmul>()) continue;
    if (auto attention = recognise(graph, users, value)) value.primitive = *std::move(attention);
  }
  graph.compact();
}

}  // namespace pumice::passes
