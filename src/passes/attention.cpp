// Attention that a model spells out: a product, then a softmax, then another product.
#include "ir/attention.h"

#include <algorithm>
#include <cmath>

#include "ir/float16.h"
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

/// Whether `fold` is `function` of `element` over all values of `key`.
bool folds(const Expr& fold, const Function& function, const Expr& element, const Index& key) {
  return is(fold, Op::Fold, function) && fold->indices[0].as_atom()->a == key.as_atom()->a &&
         !uses_var(fold, key.as_atom()->id) &&
         ir::bind(fold->args[0], fold->indices[0], key).same(element);
}

/// Whether `condition` says that every score of a row is minus infinity. PyTorch's attention gives
/// zeros there, and its decomposition finds such rows by a reduction of their own.
bool finds_empty_row(const Graph& graph, Expr condition, const Expr& score, const Index& key) {
  const auto open = [&](const Expr& node) -> std::optional<Expr> {
    if (node->op != Op::Load || node->dtype != DType::Bool || !graph[node->value].is_map())
      return {};
    return at(graph[node->value].body, node->indices);
  };
  constexpr int kMostSteps = 3;
  for (int step = 0; step < kMostSteps; ++step) condition = rewrite(condition, open);
  const Expr never = lowest(DType::Float32);
  if (is(condition, Op::Call, fn::eq))
    return condition->args[1].same(never) && folds(condition->args[0], fn::max, score, key);
  return is(condition, Op::Call, fn::bit_not) &&
         folds(condition->args[0], fn::max, ~equal(score, never), key);
}

/// If `weight` is the softmax of some expression over the variable `key`, returns that expression.
std::optional<Expr> softmax_argument(const Expr& weight, const Index& key) {
  if (!is(weight, Op::Call, fn::div)) return {};
  const Expr& power = weight->args[0];
  const Expr& total = weight->args[1];
  if (!is(power, Op::Call, fn::exp) || !is(power->args[0], Op::Call, fn::sub)) return {};
  const Expr& score = power->args[0]->args[0];
  const Expr& top = power->args[0]->args[1];
  const bool whole = folds(top, fn::max, score, key) && folds(total, fn::add, power, key);
  return whole ? std::optional(score) : std::nullopt;
}

/// The decomposition scales queries and keys. A whole cache of keys would be copied for that.
void move_scale_to_score(const Graph& graph, Expr& factor, Expr& score) {
  if (factor->op != Op::Load || !graph[factor->value].is_map() || graph[factor->value].pinned)
    return;
  const Expr& body = graph[factor->value].body;
  if (!is(body, Op::Call, fn::mul) || body->args[0]->op != Op::Load ||
      body->args[1]->op != Op::Constant)
    return;
  // Beyond this, the sums might overflow or underflow in one order and not in the other.
  constexpr double kLargestScale = 1024;
  const double scale = std::abs(body->args[1]->real);
  if (!(scale <= kLargestScale && scale >= 1 / kLargestScale)) return;
  score = replace(score, result(DType::Float32), result(DType::Float32) * body->args[1]);
  factor = at(body->args[0], factor->indices);
}

/// The decomposition also makes a tensor of 0 and minus infinity from a mask of bools.
Expr with_bool_masks(const Graph& graph, const Expr& score) {
  return rewrite(score, [&](const Expr& node) -> std::optional<Expr> {
    if (node->op != Op::Load || !graph[node->value].is_map() || graph[node->value].pinned)
      return {};
    const Expr& body = graph[node->value].body;
    const auto is_leaf = [](const Expr& x) { return x->op == Op::Constant || x->op == Op::Load; };
    if (body->op != Op::Where || !std::ranges::all_of(body->args, is_leaf)) return {};
    return at(body, node->indices);
  });
}

std::optional<Value> recognise(const Graph& graph, const std::vector<std::vector<ValueId>>& users,
                               const Value& product) {
  const auto private_load = [&](const Expr& expr, Primitive primitive, int readers = 1) {
    return expr->op == Op::Load && graph[expr->value].primitive == primitive &&
           !graph[expr->value].pinned && count(users[expr->value]) <= readers;
  };
  const DType dtype = product.operand_dtype;
  const Expr weights = without_rounding(product.operands[0], dtype);
  if (!private_load(weights, Primitive::Map)) return {};
  const Index& key = product.inner[0];
  const Expr weight = without_rounding(at(graph[weights->value].body, weights->indices), dtype);
  const bool safe = weight->op == Op::Where && weight->args[1].is(0);
  const auto argument =
      softmax_argument(safe ? without_rounding(weight->args[2], dtype) : weight, key);
  if (!argument || (safe && !finds_empty_row(graph, weight->args[0], *argument, key))) return {};
  Expr scores = *argument;
  while (is_rounding(scores)) scores = scores->args[0];
  if (!private_load(scores, Primitive::Contraction, safe ? 2 : 1)) return {};

  const Value& first = graph[scores->value];
  Expr query = at(first.operands[0], scores->indices);
  Expr keys = at(first.operands[1], scores->indices);
  if (uses_var(query, key.as_atom()->id)) std::swap(query, keys);
  Expr score = with_bool_masks(graph, replace(*argument, scores, at(first.body, scores->indices)));
  for (Expr* factor : {&query, &keys}) move_scale_to_score(graph, *factor, score);
  Value attention = product;
  attention.operands = {query,
                        keys,
                        product.operands[1],
                        score,
                        constant(safe ? 0 : NAN, DType::Float32),
                        from_index(key.as_atom()->a)};
  attention.inner = {key, first.inner[0]};
  // The decomposition widens float16 first, and some models do so for the scores alone.
  const auto is_half = [&](const Expr& x, const Value& matmul) {
    return matmul.operand_dtype == DType::Float16 || holds_float16(graph, x);
  };
  const bool half = (dtype == DType::Float16 || product.dtype == DType::Float16) &&
                    is_half(query, first) && is_half(keys, first) &&
                    is_half(product.operands[1], product);
  attention.operand_dtype = half ? DType::Float16 : DType::Float32;
  if (attention.operands[AttentionOperand::Score]->dtype != DType::Float32) return {};
  return as_attention(std::move(attention));
}

}  // namespace

void recognise_attention(Graph& graph) {
  const auto users = graph.users();
  for (Value& value : graph.values) {
    if (value.primitive != Primitive::Contraction) continue;
    if (auto attention = recognise(graph, users, value)) value = *std::move(attention);
  }
  graph.compact();
}

}  // namespace pumice::passes
