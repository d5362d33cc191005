#include "passes/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "ir/analysis.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

Magnitude within(const Bounds& bounds) {
  constexpr double kMildestFill = -1024;  // Beside this, float16 has only whole numbers.
  const double top = bounds.magnitude();
  return {.low = (bounds.lo < -kLargestHalf),
          .high = (bounds.hi > kLargestHalf),
          .tiny = top > 0 && top < kSmallestNormalHalf,
          .zero = top == 0,
          .masked = bounds.lo <= kMildestFill};
}

Depth after_nonlinear(Depth depth) { return depth == Depth::Given ? depth : Depth::Activation; }

/// Of a sum, or a choice.
Magnitude either(const Magnitude& a, const Magnitude& b) {
  return {.depth = std::max(a.depth, b.depth),
          .low = a.low || b.low,
          .high = a.high || b.high,
          .tiny = (a.tiny && (b.tiny || b.zero)) || (b.tiny && a.zero),
          .zero = a.zero && b.zero,
          .counted = a.counted || b.counted,
          .masked = a.masked || b.masked};
}

Magnitude negated(Magnitude x) {
  std::swap(x.low, x.high);
  return x;
}

Magnitude times(const Magnitude& a, const Magnitude& b) {
  const bool huge = a.low || a.high || b.low || b.high;
  const bool counted = a.counted || b.counted;
  const bool tiny = a.tiny || b.tiny;
  return {.depth = std::max(a.depth, b.depth),
          .low = huge,
          .high = huge,
          .tiny = tiny && !counted,
          .counted = counted && !tiny};
}

Magnitude reciprocal(const Magnitude& x) {
  return {.depth = x.depth, .low = x.tiny, .high = x.tiny, .tiny = x.low || x.high};
}

/// Whether it divides by a statistic of a row, as the norms and softmax do.
bool normalizes(const Expr& call) {
  if (call->function == &fn::div) return call->args[1]->has_reduction;
  return std::ranges::any_of(call->args, [](const Expr& factor) {
    return factor->function == &fn::rsqrt && factor->has_reduction;
  });
}

}  // namespace

const Function* as_clamp(const Expr& node) {
  if (node->op != Op::Where) return nullptr;
  const Expr& test = node->args[0];
  if (test->function != &fn::lt && test->function != &fn::le) return nullptr;
  const auto picks = [&](int first) {
    return node->args[1].same(test->args[first]) && node->args[2].same(test->args[1 - first]);
  };
  return picks(0) ? &fn::min : (picks(1) ? &fn::max : nullptr);
}

Magnitudes::Magnitudes(const Graph& graph) : graph_(graph), nodes_(graph.size()) {
  for (ValueId id = 0; id < graph.size(); ++id) values_.push_back(of_value(id));
}

Magnitude Magnitudes::of_value(ValueId id) {
  const Value& value = graph_[id];
  const Expr body = value.body();
  for (const Expr& operand : value.operands()) of_expr(id, operand, {});
  Magnitude result;
  if (const auto* scan = value.as<Scan>()) result = of(id, scan->element);
  if (const auto* fourier = value.as<Fourier>())
    result.depth = std::max(of(id, fourier->real).depth, of(id, fourier->imaginary).depth);
  if (const auto* sort = value.as<Sort>()) result = of(id, sort->key);
  if (const auto* scatter = value.as<Scatter>())
    result = either(of(id, scatter->element), values_[*value.overwrites]);
  if (const auto* concat = value.as<Concat>()) {
    result.zero = true;
    for (const Expr& part : concat->parts) result = either(result, of(id, part));
  }
  if (value.is<Carried>() || value.is<LinearRecurrence>()) result.depth = Depth::Activation;
  if (value.is<SideOutput>() && value.overwrites && graph_[*value.overwrites].is<Carried>())
    result = values_[*value.overwrites];
  if (value.precision() != nullptr) {
    // Huge activations are clamped or normalized sooner or later, but huge weights are not.
    result = {.depth = value.is<Attention>() ? Depth::Activation : Depth::Linear};
    for (const Expr& multiplicand : value.multiplicands()) {
      Magnitude operand = of(id, multiplicand);
      operand.counted = false;
      if (operand.depth != Depth::Given) operand.low = operand.high = false;
      result = times(result, operand);
    }
    result.counted = is_integer_matmul(graph_, value);
  }
  if (body) result = of_expr(id, body, result);
  // Quantized weights have a range of their own, and their scales may well be tiny.
  if (value.quantized) return {};
  if (value.is_constant()) result.depth = Depth::Given;
  // The bounds of computed vectors, such as the shift of a batch norm, are too loose to go by.
  if (value.bounds && (value.is<Stored>() || is_matrix(value))) return within(*value.bounds);
  return result;
}

Magnitude Magnitudes::of_load(const Value& reader, const Expr& load) const {
  const Value& source = graph_[load->value];
  Magnitude found = values_[load->value];
  if (source.is<Input>()) found.masked = typical(source.numel()) < typical(reader.numel());
  // It would otherwise follow a residual stream through a whole model.
  if (reader.precision() != nullptr && found.depth != Depth::Given) found.masked = false;
  return found;
}

Magnitude Magnitudes::of_call(ValueId id, const Expr& call, const Function* function) const {
  const Magnitude& a = of(id, call->args[call->op == Op::Where ? 1 : 0]);
  const Magnitude& b = of(id, call->args.back());
  const Magnitude moderate{.depth = after_nonlinear(std::max(a.depth, b.depth))};
  if (function == &fn::add) return either(a, b);
  if (function == &fn::sub) return either(a, negated(b));
  if (function == &fn::neg) return negated(a);
  if (function == &fn::mul || function == &fn::div) {
    if (normalizes(call)) return moderate;
    Magnitude found = times(a, function == &fn::mul ? b : reciprocal(b));
    found.masked = (a.masked && call->args[1]->op == Op::Constant) ||
                   (b.masked && call->args[0]->op == Op::Constant);
    return found;
  }
  Magnitude found = either(a, function == &fn::abs ? negated(a) : b);
  found.depth = moderate.depth;
  if (function == &fn::min) found.high = a.high && b.high;
  if (function == &fn::max) found.low = a.low && b.low;
  return function == &fn::min || function == &fn::max || function == &fn::abs ? found : moderate;
}

Magnitude Magnitudes::of_expr(ValueId id, const Expr& expr, const Magnitude& result) {
  const auto find = [&](const Expr& node) -> Magnitude {
    Depth depth = Depth::Given;
    for (const Expr& arg : node->args) depth = std::max(depth, of(id, arg).depth);
    if (node->op == Op::Load) return of_load(graph_[id], node);
    if (node->op == Op::Result) return result;
    if (!is_float(node->dtype)) return {.depth = after_nonlinear(depth)};
    if (node->op == Op::Constant)
      return std::isfinite(node->real) ? within({node->real, node->real}) : Magnitude{.zero = true};
    if (node->op == Op::Call) return of_call(id, node, node->function);
    if (const Function* clamp = as_clamp(node)) return of_call(id, node, clamp);
    Magnitude found = of(id, node->args[0]);
    if (node->op == Op::Cast && !is_float(node->args[0]->dtype))
      found = {.counted = is_integer(node->args[0]->dtype)};
    if (node->op == Op::Cast && node->target == DType::Float16) found = {};
    if (node->op == Op::Where || node->op == Op::Guard)
      found = either(of(id, node->args[1]), of(id, node->args[2]));
    const bool sums = node->op == Op::Reduce && node->function == &fn::add;
    found.counted |= sums;
    found.depth = node->op == Op::Reduce && !sums ? after_nonlinear(depth) : depth;
    return found;
  };
  for_each_node(expr, [&](const Expr& node) { nodes_[id][node->hash] = find(node); });
  return of(id, expr);
}

}  // namespace pumice::passes
