// Elementwise arithmetic, division in all its forms, and rounding.
#include <cmath>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// self and other, and the factor alpha.
Build scaled(Expr (*formula)(const Expr&, const Expr&, const Expr&)) {
  return [=](const Call& c) {
    return promoted([&](const Expr& a, const Expr& b) {
      return formula(a, b, scalar(c, "alpha", a->dtype));
    })(c);
  };
}

Expr divide(const Expr& a, const Expr& b) {
  int exponent = 0;
  const bool exact = b->op == ir::Op::Constant && std::abs(std::frexp(b->real, &exponent)) == 0.5;
  return exact ? a / b : call(libm::div, {a, b});
}

/// What is left after division toward zero.
Expr fmod(const Expr& a, const Expr& b) {
  return is_float(a->dtype) ? call(libm::fmod, {a, b}) : a - a / b * b;
}

/// Whether division toward zero, which left `rest`, rounded up.
Expr rounded_up(const Expr& rest, const Expr& divisor) {
  return ~equal(rest, 0) & ((rest < 0) ^ (divisor < 0));
}

Expr remainder(const Expr& a, const Expr& b) {
  const Expr rest = fmod(a, b);
  return where(rounded_up(rest, b), rest + b, rest);
}

Expr floor_divide(const Expr& a, const Expr& b) {
  const Expr rest = fmod(a, b);
  const Expr step = cast(rounded_up(rest, b), a->dtype);
  if (!is_float(a->dtype)) return a / b - step;
  // floor(a / b) would disagree with the remainder where the quotient rounds up to an integer.
  const Expr whole = call(fn::round, {divide(a - rest, b)}) - step;
  return where(equal(b, 0), a / b, where(equal(whole, 0), copy_sign(whole, a / b), whole));
}

/// `formula` in the operands' common type. An integer divisor of zero makes the call fail.
Item divided(const Call& c, const Binary& formula) {
  return promoted([&](const Expr& a, const Expr& b) {
    if (a->dtype == DType::Bool) fail("bools cannot be divided in this way");
    if (is_float(a->dtype) || (b->op == ir::Op::Constant && !b.is(0))) return formula(a, b);
    return where(c.builder().checked(~equal(b, 0), "an integer is divided by zero"), formula(a, b),
                 number_like(0, a));
  })(c);
}

/// A remainder depends on every bit of its operands, so a number is rounded to their type first.
Build remainder_by(const Binary& formula) {
  return [=](const Call& c) {
    const DType dtype = result_type({c.self(), c.tensor("other")});
    return divided(
        c, [&](const Expr& a, const Expr& b) { return formula(cast(a, dtype), cast(b, dtype)); });
  };
}

Item divide_with_mode(const Call& c) {
  if (!c.has("rounding_mode")) return promoted_to_float(divide)(c);
  const std::string& mode = c.text("rounding_mode");
  if (mode == "floor") return divided(c, floor_divide);
  if (mode != "trunc") fail("rounding_mode must be None, 'trunc' or 'floor', not '{}'", mode);
  const Tensor other = c.tensor("other");
  const DType dtype = result_type({c.self(), other});
  return divided(c, [&](const Expr& a, const Expr& b) {
    if (!is_float(dtype)) return a / b;
    // PyTorch keeps float32 for the quotient of a 16-bit float and a single number.
    const Expr quotient = divide(a, b);
    return call(fn::trunc, {other.numel().is(1) ? quotient : cast(quotient, dtype)});
  });
}

Tensor power_of(const Call& c) {
  const std::vector operands{c.self(), c.tensor("exponent")};
  const DType dtype = result_type(operands);
  return elementwise(operands, dtype, dtype, [](const Exprs& x) { return power(x[0], x[1]); });
}

Tensor lerp(const Call& c) {
  const std::vector operands{c.self(), c.tensor("end"), c.tensor("weight")};
  const DType dtype = result_type(operands);
  return elementwise(operands, dtype, dtype, [](const Exprs& x) {
    // Starting from the nearer end makes both ends exact.
    const Expr span = x[1] - x[0];
    return where(magnitude(x[2]) < 0.5, x[0] + x[2] * span, x[1] - span * (1 - x[2]));
  });
}

/// self + value * tensor1, with the latter first combined with tensor2.
Build add_combined(const Binary& combine) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor("tensor1"), c.tensor("tensor2")};
    const DType dtype = result_type(operands);
    return elementwise(operands, dtype, dtype, [&](const Exprs& x) {
      return x[0] + combine(scalar(c, "value", dtype) * x[1], x[2]);
    });
  };
}

/// A 16-bit float must have its own precision before it is rounded further.
Build rounding(const Unary& formula) {
  return [=](const Call& c) {
    const DType dtype = c.self().dtype();
    return same_type([&](const Expr& x) { return is_float(dtype) ? formula(cast(x, dtype)) : x; })(
        c);
  };
}

Item round_to_decimals(const Call& c) {
  const int64_t decimals = c.integer("decimals");
  return rounding([&](const Expr& x) {
    const Expr unit = number_like(std::pow(10.0, std::abs(static_cast<double>(decimals))), x);
    return decimals < 0 ? call(fn::round, {divide(x, unit)}) * unit
                        : divide(call(fn::round, {x * unit}), unit);
  })(c);
}

Expr sign(const Expr& x) {
  return x->dtype == DType::Bool ? x : cast(x > 0, x->dtype) - cast(x < 0, x->dtype);
}

}  // namespace

void define_arithmetic(Registry& r) {
  using E = const Expr&;
  r.def("add.Tensor|Scalar(self, other, alpha=1)",
        scaled([](E a, E b, E alpha) { return a + b * alpha; }));
  const Build subtract = scaled([](E a, E b, E alpha) { return a - b * alpha; });
  r.def("sub.Tensor|Scalar(self, other, alpha=1)", subtract);
  r.def("subtract.Tensor|Scalar(self, other, alpha=1)", subtract);
  r.def("rsub.Tensor|Scalar(self, other, alpha=1)",
        scaled([](E a, E b, E alpha) { return b - a * alpha; }));
  const Build multiply = promoted([](E a, E b) { return a * b; });
  r.def("mul.Tensor|Scalar(self, other)", multiply);
  r.def("multiply.Tensor|Scalar(self, other)", multiply);
  r.def("addcmul(self, tensor1, tensor2, value=1)", add_combined([](E a, E b) { return a * b; }));
  r.def("addcdiv(self, tensor1, tensor2, value=1)", add_combined(divide));
  r.def("lerp.Tensor|Scalar(self, end, weight)", lerp);

  r.def("div.Tensor|Scalar(self, other)", promoted_to_float(divide));
  r.def("divide.Tensor|Scalar(self, other)", promoted_to_float(divide));
  r.def("true_divide.Tensor|Scalar(self, other)", promoted_to_float(divide));
  r.def("div.Tensor_mode|Scalar_mode(self, other, rounding_mode)", divide_with_mode);
  const Build floored = [](const Call& c) { return divided(c, floor_divide); };
  r.def("floor_divide.default|Scalar(self, other)", floored);
  r.def("floor_divide_.Tensor(self, other)", in_place(floored));
  r.def("fmod.Tensor|Scalar(self, other)", remainder_by(fmod));
  r.def("remainder.Tensor|Scalar|Scalar_Tensor(self, other)", remainder_by(remainder));
  r.def("reciprocal(self)", floating([](E x) { return divide(number_like(1, x), x); }));

  r.def("pow.Tensor_Tensor|Tensor_Scalar|Scalar(self, exponent)", power_of);
  r.def("pow_.Tensor(self, exponent)", in_place(power_of));
  r.def("square(self)", [](const Call& c) {
    const DType dtype = c.self().dtype() == DType::Bool ? DType::Int64 : c.self().dtype();
    return elementwise({c.self()}, dtype, dtype, [](const Exprs& x) { return x[0] * x[0]; });
  });

  r.def("neg(self)", same_type([](E x) { return -x; }));
  r.def("abs(self)", same_type(magnitude));
  r.def("sign(self)", same_type(sign));
  r.def("sgn(self)", same_type(sign));
  r.def("copysign.Tensor|Scalar(self, other)", promoted_to_float(copy_sign));

  for (const ir::Function* function : {&fn::floor, &fn::ceil, &fn::trunc, &fn::round}) {
    r.def(fmt::format("{}(self)", function->name),
          rounding([=](E x) { return call(*function, {x}); }));
  }
  r.def("round.decimals(self, decimals)", round_to_decimals);
  r.def("frac(self)", rounding([](E x) { return x - call(fn::trunc, {x}); }));
}

}  // namespace pumice::ops
