#include "builder/formulas.h"

namespace pumice::ops {

Expr is_nan(const Expr& x) {
  return is_float(x->dtype) ? call(fn::is_nan, {x}) : ir::boolean(false);
}

Expr is_infinite(const Expr& x) {
  return is_float(x->dtype) ? equal(magnitude(x), ir::highest(x->dtype)) : ir::boolean(false);
}

Expr copy_sign(const Expr& x, const Expr& sign) {
  return where(call(libm::signbit, {x}) ^ call(libm::signbit, {sign}), -x, x);
}

Expr hypot(const Expr& a, const Expr& b) {
  // The squares themselves may overflow or vanish.
  const Expr larger = maximum(magnitude(a), magnitude(b));
  const Expr ratio = minimum(magnitude(a), magnitude(b)) / larger;
  const Expr length = where(equal(larger, 0), larger, larger * call(fn::sqrt, {1 + ratio * ratio}));
  return where(is_infinite(a) | is_infinite(b), ir::highest(a->dtype), length);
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
  return call(libm::pow, {base, exponent});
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
