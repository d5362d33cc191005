// Attention that a model spells out: a product, then a softmax, then another product.
#include "ir/attention.h"

#include <algorithm>
#include <cmath>

#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

bool is(const Expr& node, Op op, const Function& function) {
  return node->op == op && node->function == &function;
}

/// The kernel keeps the weights of a softmax in whatever precision suits it.
Expr without_rounding(Expr expr) {
  while (expr->op == Op::Cast && expr->dtype == DType::Float32 &&
         expr->args[0]->dtype == DType::Float32)
    expr = expr->args[0];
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
  const Expr weights = without_rounding(product.operands[0]);
  if (!private_load(weights, Primitive::Map)) return {};
  const Index& key = product.inner[0];
  const Expr weight = without_rounding(at(graph[weights->value].body, weights->indices));
  const bool safe = weight->op == Op::Where && weight->args[1].is(0);
  const auto argument = softmax_argument(safe ? without_rounding(weight->args[2]) : weight, key);
  if (!argument || (safe && !finds_empty_row(graph, weight->args[0], *argument, key))) return {};
  const Expr scores = without_rounding(*argument);
  if (!private_load(scores, Primitive::Contraction, safe ? 2 : 1)) return {};

  const Value& first = graph[scores->value];
  Expr query = at(first.operands[0], scores->indices);
  Expr keys = at(first.operands[1], scores->indices);
  if (uses_var(query, key.as_atom()->id)) std::swap(query, keys);
  Expr score = with_bool_masks(graph, at(first.body, scores->indices));
  for (Expr* factor : {&query, &keys}) move_scale_to_score(graph, *factor, score);
  Value attention = product;
  attention.operands = {query,
                        keys,
                        product.operands[1],
                        score,
                        constant(safe ? 0 : NAN, DType::Float32),
                        from_index(key.as_atom()->a)};
  attention.inner = {key, first.inner[0]};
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
