#include "builder/formulas.h"

#include <array>

namespace pumice::ops {
namespace {

using enum ir::Function::Class;

/// Functions of float32, each with its twin in kernels/libm64.glsl.
constexpr std::array<std::pair<const ir::Function*, ir::Function>, 5> kInFloat64{{
    {&libm::exp, {"exp64", Costly, "libm64_exp({0})"}},
    {&libm::log, {"log64", Costly, "libm64_log({0})"}},
    {&libm::pow, {"pow64", Costly, "libm64_pow({0}, {1})"}},
    {&libm::sin, {"sin64", Costly, "libm64_sincos({0}).x"}},
    {&libm::cos, {"cos64", Costly, "libm64_sincos({0}).y"}},
}};

}  // namespace

Expr elementary(const ir::Function& function, const Exprs& args) {
  for (const auto& [narrow, wide] : kInFloat64)
    if (narrow == &function && args[0]->dtype == DType::Float64) return call(wide, args);
  return call(function, args);
}

Expr is_nan(const Expr& x) {
  return is_float(x->dtype) ? call(fn::is_nan, {x}) : ir::boolean(false);
}

Expr is_infinite(const Expr& x) {
  return is_float(x->dtype) ? equal(magnitude(x), ir::highest(x->dtype)) : ir::boolean(false);
}

Expr copy_sign(const Expr& x, const Expr& sign) {
  return where(call(libm::signbit, {x}) ^ call(libm::signbit, {sign}), -x, x);
}

Expr power(const Expr& base, const Expr& exponent) {
  if (base->dtype == DType::Bool) return base | ~exponent;
  if (exponent.is(0)) return number_like(1, base);
  if (exponent.is(1)) return base;
  if (exponent.is(2)) return base * base;
  if (exponent.is(3)) return base * base * base;
  if (is_float(base->dtype)) {
    if (exponent.is(0.5)) return call(fn::sqrt, {base});
    if (exponent.is(-0.5)) return call(fn::rsqrt, {base});
    if (exponent.is(-1)) return 1 / base;
    if (exponent.is(-2)) return 1 / (base * base);
  }
  return elementary(libm::pow, {base, exponent});
}

Expr scalar(const Call& c, std::string_view name, DType dtype) {
  return cast(c.tensor(name).at({}), compute_type(dtype));
}

Build same_type(const Unary& formula) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    return elementwise({x}, x.dtype(), x.dtype(), [&](const Exprs& v) { return formula(v[0]); });
  };
}

Build floating(const Unary& formula) {
  return [=](const Call& c) {
    const DType dtype = to_float(c.builder(), c.self().dtype());
    return elementwise({c.self()}, dtype, dtype, [&](const Exprs& v) { return formula(v[0]); });
  };
}

Build predicate(const Unary& formula) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    // A 16-bit float that overflows is infinite, even if it has not been stored yet.
    return elementwise({x}, x.dtype(), DType::Bool,
                       [&](const Exprs& v) { return formula(cast(v[0], x.dtype())); });
  };
}

Build promoted(const Binary& formula) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor("other")};
    const DType dtype = result_type(operands);
    return elementwise(operands, dtype, dtype, [&](const Exprs& x) { return formula(x[0], x[1]); });
  };
}

Build promoted_to_float(const Binary& formula) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor("other")};
    const DType dtype = to_float(c.builder(), result_type(operands));
    return elementwise(operands, dtype, dtype, [&](const Exprs& x) { return formula(x[0], x[1]); });
  };
}

Build in_place(const Build& build) {
  return [=](const Call& c) {
    c.self().assign(std::get<Tensor>(build(c)));
    return c.self();
  };
}

}  // namespace pumice::ops
