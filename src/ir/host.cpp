#include "ir/host.h"

#include <cmath>
#include <unordered_map>

namespace pumice::ir {
namespace {

int64_t exact_integer(double value) {
  if (!(std::abs(value) <= 0x1p53)) fail("{} is too large for arithmetic on sizes", value);
  return static_cast<int64_t>(value);
}

double apply(const Function& function, double a, double b) {
  const auto is = [&](const Function& other) { return &function == &other; };
  if (is(fn::add)) return a + b;
  if (is(fn::sub)) return a - b;
  if (is(fn::mul)) return a * b;
  if (is(fn::div)) return a / b;
  if (is(fn::neg)) return -a;
  if (is(fn::min)) return std::min(a, b);
  if (is(fn::max)) return std::max(a, b);
  if (is(fn::eq)) return a == b ? 1 : 0;
  if (is(fn::lt)) return a < b ? 1 : 0;
  if (is(fn::le)) return a <= b ? 1 : 0;
  if (is(fn::bit_and)) return static_cast<double>(exact_integer(a) & exact_integer(b));
  if (is(fn::bit_or)) return static_cast<double>(exact_integer(a) | exact_integer(b));
  if (is(fn::floor)) return std::floor(a);
  if (is(fn::trunc)) return std::trunc(a);
  if (is(fn::sqrt)) return std::sqrt(a);
  if (is(fn::host_pow)) return std::pow(a, b);
  fail("internal: the host cannot compute {}", function.name);
}

}  // namespace

double evaluate_on_host(const Expr& expr, std::span<const int64_t> symbols,
                        const std::function<double(ValueId)>& read) {
  std::unordered_map<std::uint64_t, double> known;
  const auto value_of = [&](const Expr& node) -> double {
    const auto arg = [&](int i) { return i < count(node->args) ? known[node->args[i]->hash] : 0; };
    switch (node->op) {
      case Op::Constant:
        return is_float(node->dtype) ? node->real : static_cast<double>(node->integer);
      case Op::FromIndex:
        return static_cast<double>(evaluate(node->indices[0], symbols));
      case Op::Negative:
        return evaluate(node->indices[0], symbols) < 0 ? 1 : 0;
      case Op::Load:
        return read(node->value);
      case Op::Call:
        return apply(*node->function, arg(0), arg(1));
      case Op::Cast:  // These only ever widen.
        return arg(0);
      case Op::Where:
        return arg(0) != 0 ? arg(1) : arg(2);
      default:
        fail("internal: the host cannot compute {}", to_string(node));
    }
  };
  for_each_node(expr, [&](const Expr& node) { known[node->hash] = value_of(node); });
  return known[expr->hash];
}

}  // namespace pumice::ir
