// Attention that a model spells out: a product, then a softmax, then another product.
#include "ir/attention.h"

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

/// If `weight` is the softmax of some expression over the variable `key`, returns that expression.
std::optional<Expr> softmax_argument(const Expr& weight, const Index& key) {
  if (!is(weight, Op::Call, fn::div)) return {};
  const Expr& power = weight->args[0];
  const Expr& total = weight->args[1];
  if (!is(power, Op::Call, fn::exp) || !is(power->args[0], Op::Call, fn::sub)) return {};
  const Expr& score = power->args[0]->args[0];
  const Expr& top = power->args[0]->args[1];
  const auto folds = [&](const Expr& fold, const Function& function, const Expr& element) {
    return is(fold, Op::Fold, function) && fold->indices[0].as_atom()->a == key.as_atom()->a &&
           !uses_var(fold, key.as_atom()->id) &&
           ir::bind(fold->args[0], fold->indices[0], key).same(element);
  };
  return folds(top, fn::max, score) && folds(total, fn::add, power) ? std::optional(score)
                                                                    : std::nullopt;
}

std::optional<Value> recognise(const Graph& graph, const std::vector<std::vector<ValueId>>& users,
                               const Value& product) {
  const auto private_load = [&](const Expr& expr, Primitive primitive) {
    return expr->op == Op::Load && graph[expr->value].primitive == primitive &&
           !graph[expr->value].pinned && users[expr->value].size() == 1;
  };
  const Expr weights = without_rounding(product.operands[0]);
  if (!private_load(weights, Primitive::Map)) return {};
  const Index& key = product.inner[0];
  const auto argument =
      softmax_argument(without_rounding(at(graph[weights->value].body, weights->indices)), key);
  if (!argument) return {};
  const Expr scores = without_rounding(*argument);
  if (!private_load(scores, Primitive::Contraction)) return {};

  const Value& first = graph[scores->value];
  Expr query = at(first.operands[0], scores->indices);
  Expr keys = at(first.operands[1], scores->indices);
  if (uses_var(query, key.as_atom()->id)) std::swap(query, keys);
  Value attention = product;
  attention.operands = {query,
                        keys,
                        product.operands[1],
                        at(first.body, scores->indices),
                        constant(NAN, DType::Float32),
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
