// Elementwise operators on complex numbers.
#include <numbers>

#include "builder/complex.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using Z = const Complex&;
using Numbers = std::vector<Complex>;

Complex constant_like(double real, double imaginary, Z z) {
  return {number_like(real, z.real), number_like(imaginary, z.real)};
}
Complex real_like(double value, Z z) { return {number_like(value, z.real)}; }
Complex times_i(Z z) { return {-z.imaginary, z.real}; }
Complex over_i(Z z) { return {z.imaginary, -z.real}; }
Expr angle(Z z) { return call(libm::atan2, {z.imaginary, z.real}); }
Expr is_equal(Z a, Z b) { return equal(a.real, b.real) & equal(a.imaginary, b.imaginary); }
Expr has_nan(Z z) { return is_nan(z.real) | is_nan(z.imaginary); }
Expr has_infinity(Z z) { return is_infinite(z.real) | is_infinite(z.imaginary); }

/// A part of the direction that is zero stays so, even if the size is infinite.
Expr stretched(const Expr& size, const Expr& direction) {
  return where(equal(direction, 0), direction, size * direction);
}

Complex exp(Z z) {
  const Expr size = call(libm::exp, {z.real});
  const Complex direction = phasor(z.imaginary);
  return {size * direction.real, stretched(size, direction.imaginary)};
}

Complex expm1(Z z) {
  const Expr half = call(libm::sin, {z.imaginary * 0.5});
  return {call(libm::expm1, {z.real}) * phasor(z.imaginary).real - 2 * half * half,
          exp(z).imaginary};
}

Complex log(Z z) { return {call(libm::log, {magnitude(z)}), angle(z)}; }

Complex log1p(Z z) {
  const Complex far = log(z + real_like(1, z));
  const Expr near = call(libm::log1p, {z.real * (2 + z.real) + z.imaginary * z.imaginary}) * 0.5;
  return {where(magnitude(z) < 0.5, near, far.real), far.imaginary};
}

Complex sqrt(Z z) {
  const Expr larger = call(fn::sqrt, {magnitude(z.real) * 0.5 + magnitude(z) * 0.5});
  const Expr smaller = where(equal(larger, 0), larger, magnitude(z.imaginary) * 0.5 / larger);
  return {where(z.real < 0, smaller, larger),
          copy_sign(where(z.real < 0, larger, smaller), z.imaginary)};
}

Complex sinh(Z z) {
  const Complex direction = phasor(z.imaginary);
  return {call(libm::sinh, {z.real}) * direction.real,
          stretched(call(libm::cosh, {z.real}), direction.imaginary)};
}

Complex cosh(Z z) {
  const Complex direction = phasor(z.imaginary);
  return {call(libm::cosh, {z.real}) * direction.real,
          stretched(call(libm::sinh, {z.real}), direction.imaginary)};
}

Complex tanh(Z z) {
  // Beyond this the result is 1 in any type, and the squares would soon overflow.
  constexpr double kFar = 40;
  const Expr x = minimum(maximum(z.real, -kFar), kFar);
  const Expr rising = call(libm::sinh, {x});
  const Complex direction = phasor(z.imaginary);
  return Complex{rising * call(libm::cosh, {x}), direction.real * direction.imaginary} /
         Complex{rising * rising + direction.real * direction.real};
}

// The next three follow Kahan's "Branch cuts for complex elementary functions".
Complex asin(Z z) {
  const Complex below = sqrt({1 - z.real, -z.imaginary});
  const Complex above = sqrt({1 + z.real, z.imaginary});
  return {call(libm::atan2, {z.real, (below * above).real}),
          call(libm::asinh, {(conjugate(below) * above).imaginary})};
}

Complex acos(Z z) {
  const Expr real = call(
      libm::atan2, {sqrt({1 - z.real, -z.imaginary}).real, sqrt({1 + z.real, z.imaginary}).real});
  return {real * 2, -asin(z).imaginary};
}

Complex acosh(Z z) {
  const Complex turned = acos(z);
  return {magnitude(turned.imaginary), copy_sign(turned.real, z.imaginary)};
}

Complex atanh(Z z) { return (log1p(z) - log1p(-z)) * real_like(0.5, z); }

Complex pow(Z base, Z exponent) {
  const Complex one = constant_like(1, 0, base);
  if (exponent.imaginary.is(0)) {
    if (exponent.real.is(1)) return base;
    if (exponent.real.is(2)) return base * base;
    if (exponent.real.is(3)) return base * base * base;
    if (exponent.real.is(0.5)) return sqrt(base);
    if (exponent.real.is(-0.5)) return one / sqrt(base);
    if (exponent.real.is(-1)) return one / base;
    if (exponent.real.is(-2)) return one / (base * base);
  }
  return where(is_zero(exponent), one,
               where(is_zero(base) & (exponent.real > 0), constant_like(0, 0, base),
                     exp(exponent * log(base))));
}

/// `formula` of the arguments with these names, in their common type.
ComplexRule of(const std::vector<const char*>& names,
               const std::function<Complex(const Numbers&)>& formula,
               DType (*result)(DType) = complex_of) {
  return [=](const Call& c, const Build&) {
    std::vector<Tensor> operands;
    for (const char* name : names) operands.push_back(c.tensor(name));
    const DType dtype = result_type(operands);
    return complex_elementwise(operands, dtype, result(dtype), formula);
  };
}

DType to_bool(DType /*unused*/) { return DType::Bool; }

/// A real factor is one whatever its type, so that a factor of 1 costs nothing.
Complex times_factor(Z z, Z factor) {
  return z * (factor.imaginary.is(0) ? Complex{factor.real} : factor);
}

Item is_close_complex(const Call& c, const Build& real) {
  return of(
      {"self", "other"},
      [&](const Numbers& z) {
        const Expr same = is_equal(z[0], z[1]) |
                          (ir::boolean(c.flag("equal_nan")) & has_nan(z[0]) & has_nan(z[1]));
        const Expr error = magnitude(z[0] - z[1]);
        return Complex{same | ((error <= c.real("atol") + c.real("rtol") * magnitude(z[1])) &
                               ~is_infinite(error))};
      },
      to_bool)(c, real);
}

void define_functions(Registry& r) {
  const auto def = [&](std::string_view names, Complex (*formula)(Z)) {
    r.def_complex(names, of({"self"}, [=](const Numbers& z) { return formula(z[0]); }));
  };
  def("neg", [](Z z) { return -z; });
  def("square", [](Z z) { return z * z; });
  def("reciprocal", [](Z z) { return constant_like(1, 0, z) / z; });
  def("sgn", [](Z z) { return where(is_zero(z), real_like(0, z), z / Complex{magnitude(z)}); });
  def("sqrt", sqrt);
  def("rsqrt", [](Z z) { return constant_like(1, 0, z) / sqrt(z); });
  def("exp", exp);
  def("exp2", [](Z z) { return exp(z * real_like(std::numbers::ln2, z)); });
  def("expm1", expm1);
  def("log", log);
  def("log2", [](Z z) { return log(z) * real_like(std::numbers::log2e, z); });
  def("log10", [](Z z) { return log(z) * real_like(std::numbers::log10e, z); });
  def("log1p", log1p);
  def("sigmoid", [](Z z) { return constant_like(1, 0, z) / (exp(-z) + real_like(1, z)); });
  def("sinh", sinh);
  def("cosh", cosh);
  def("tanh", tanh);
  def("sin", [](Z z) { return over_i(sinh(times_i(z))); });
  def("cos", [](Z z) { return cosh(times_i(z)); });
  def("tan", [](Z z) { return over_i(tanh(times_i(z))); });
  def("asin", asin);
  def("acos", acos);
  def("atan", [](Z z) { return over_i(atanh(times_i(z))); });
  def("asinh", [](Z z) { return over_i(asin(times_i(z))); });
  def("acosh", acosh);
  def("atanh", atanh);
  def("sinc", [](Z z) {
    const Complex turned = times_i(z) * real_like(std::numbers::pi, z);
    return where(is_zero(z), real_like(1, z), sinh(turned) / turned);
  });

  const auto def_real = [&](std::string_view names, DType (*result)(DType), Expr (*formula)(Z)) {
    r.def_complex(names,
                  of({"self"}, [=](const Numbers& z) { return Complex{formula(z[0])}; }, result));
  };
  def_real("abs", real_of, magnitude);
  def_real("angle", real_of, angle);
  def_real("isnan", to_bool, has_nan);
  def_real("isinf", to_bool, has_infinity);
  def_real("isfinite", to_bool, [](Z z) { return ~(has_nan(z) | has_infinity(z)); });
}

void define_arithmetic_rules(Registry& r) {
  using N = const Numbers&;
  r.def_complex(
      "add", of({"self", "other", "alpha"}, [](N z) { return z[0] + times_factor(z[1], z[2]); }));
  r.def_complex("sub subtract", of({"self", "other", "alpha"},
                                   [](N z) { return z[0] - times_factor(z[1], z[2]); }));
  r.def_complex(
      "rsub", of({"self", "other", "alpha"}, [](N z) { return z[1] - times_factor(z[0], z[2]); }));
  r.def_complex("mul multiply", of({"self", "other"}, [](N z) { return z[0] * z[1]; }));
  r.def_complex("div divide true_divide", of({"self", "other"}, [](N z) { return z[0] / z[1]; }));
  r.def_complex("pow", of({"self", "exponent"}, [](N z) { return pow(z[0], z[1]); }));
  r.def_complex("addcmul", of({"self", "tensor1", "tensor2", "value"},
                              [](N z) { return z[0] + times_factor(z[1], z[3]) * z[2]; }));
  r.def_complex("addcdiv", of({"self", "tensor1", "tensor2", "value"},
                              [](N z) { return z[0] + times_factor(z[1], z[3]) / z[2]; }));
  r.def_complex("lerp", of({"self", "end", "weight"}, [](N z) {
                  const Complex span = z[1] - z[0];
                  return where(magnitude(z[2]) < 0.5, z[0] + z[2] * span,
                               z[1] - span * (real_like(1, span) - z[2]));
                }));
  r.def_complex("sigmoid_backward", of({"grad_output", "output"}, [](N z) {
                  return z[0] * conjugate((real_like(1, z[1]) - z[1]) * z[1]);
                }));
  r.def_complex("tanh_backward", of({"grad_output", "output"}, [](N z) {
                  return z[0] * conjugate(real_like(1, z[1]) - z[1] * z[1]);
                }));
  r.def_complex("eq",
                of({"self", "other"}, [](N z) { return Complex{is_equal(z[0], z[1])}; }, to_bool));
  r.def_complex("ne not_equal",
                of({"self", "other"}, [](N z) { return Complex{~is_equal(z[0], z[1])}; }, to_bool));
  r.def_complex("isclose", is_close_complex);
}

Build of_two_reals(const char* first, const char* second,
                   Complex (*formula)(const Expr&, const Expr&)) {
  return [=](const Call& c) {
    const std::vector operands{c.tensor(first), c.tensor(second)};
    const DType real = operands[0].dtype();
    if (real_of(complex_of(real)) != real || operands[1].dtype() != real)
      fail("{} and {} must both be float16, float32 or float64, not {} and {}", first, second, real,
           operands[1].dtype());
    return complex_elementwise(operands, real, complex_of(real),
                               [&](const Numbers& z) { return formula(z[0].real, z[1].real); });
  };
}

}  // namespace

void define_complex_arithmetic(Registry& r) {
  using E = const Expr&;
  r.def("complex(real, imag)",
        of_two_reals("real", "imag", [](E a, E b) { return Complex{a, b}; }));
  r.def("polar(abs, angle)", of_two_reals("abs", "angle", [](E size, E angle) {
          return phasor(angle) * Complex{size};
        }));
  r.def("angle(self)", floating([](E x) {
          return where(is_nan(x), x, cast(x < 0, x->dtype) * std::numbers::pi);
        }));
  define_functions(r);
  define_arithmetic_rules(r);
}

}  // namespace pumice::ops
