#include "builder/complex.h"

namespace pumice::ops {
namespace {

Expr imaginary_of(const Complex& z) { return z.imaginary ? z.imaginary : number_like(0, z.real); }

Complex choose(Expr (*how)(const Expr&, const Expr&, const Expr&), const Expr& condition,
               const Complex& a, const Complex& b) {
  if (!a.imaginary && !b.imaginary) return {how(condition, a.real, b.real)};
  return {how(condition, a.real, b.real), how(condition, imaginary_of(a), imaginary_of(b))};
}

}  // namespace

Complex operator+(const Complex& a, const Complex& b) {
  if (a.imaginary && b.imaginary) return {a.real + b.real, a.imaginary + b.imaginary};
  return {a.real + b.real, a.imaginary ? a.imaginary : b.imaginary};
}

Complex operator-(const Complex& a, const Complex& b) {
  return {a.real - b.real, b.imaginary ? imaginary_of(a) - b.imaginary : a.imaginary};
}

Complex operator-(const Complex& a) { return {-a.real, conjugate(a).imaginary}; }

Complex operator*(const Complex& a, const Complex& b) {
  if (!b.imaginary) return {a.real * b.real, a.imaginary ? a.imaginary * b.real : Expr()};
  if (!a.imaginary) return b * a;
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

Complex operator/(const Complex& a, const Complex& b) {
  const auto divide = [](const Expr& x, const Expr& y) { return call(libm::div, {x, y}); };
  if (!b.imaginary)
    return {divide(a.real, b.real), a.imaginary ? divide(a.imaginary, b.real) : Expr()};
  if (b.imaginary.is(0)) return a / Complex{b.real};
  // Smith's method, in which no square can overflow.
  const Expr is_flat = magnitude(b.real) >= magnitude(b.imaginary);
  const Complex top = where(is_flat, a, Complex{imaginary_of(a), -a.real});
  const Complex bottom = where(is_flat, b, Complex{b.imaginary, -b.real});
  const Expr slope = where(is_zero(b), number_like(0, b.real), bottom.imaginary / bottom.real);
  const Complex quotient = top * Complex{number_like(1, slope), -slope} /
                           Complex{bottom.real + bottom.imaginary * slope};
  return where(is_zero(b), a / Complex{magnitude(b.real)}, quotient);
}

Complex conjugate(const Complex& z) { return {z.real, z.imaginary ? -z.imaginary : Expr()}; }

Complex where(const Expr& condition, const Complex& yes, const Complex& no) {
  return choose(ir::where, condition, yes, no);
}

Complex guard(const Expr& condition, const Complex& inside, const Complex& outside) {
  return choose(ir::guard, condition, inside, outside);
}

Expr magnitude(const Complex& z) {
  return z.imaginary ? hypot(z.real, z.imaginary) : magnitude(z.real);
}

Expr is_zero(const Complex& z) {
  return z.imaginary ? equal(z.real, 0) & equal(z.imaginary, 0) : equal(z.real, 0);
}

Complex phasor(const Expr& angle) { return {call(libm::cos, {angle}), call(libm::sin, {angle})}; }

Complex number_at(const Tensor& x, const Coords& at) {
  return is_complex(x.dtype()) ? x.complex_at(at, real_of(x.dtype())) : Complex{x.broadcast_at(at)};
}

Tensor map_numbers(Builder& builder, const Shape& sizes, DType dtype,
                   const std::function<Complex(const Coords&)>& element) {
  if (!is_complex(dtype))
    return builder.map(sizes, dtype, [&](const Coords& at) { return element(at).real; });
  return builder.complex_map(sizes, dtype, [&](const Coords& at) {
    const Complex z = element(at);
    return Complex{z.real, imaginary_of(z)};
  });
}

Tensor complex_elementwise(const std::vector<Tensor>& operands, DType computed_as, DType result,
                           const std::function<Complex(const std::vector<Complex>&)>& formula) {
  Builder& builder = operands.at(0).builder();
  Shape sizes;
  for (const Tensor& x : operands) sizes = broadcast_shapes(builder, sizes, x.sizes());
  return map_numbers(builder, sizes, result, [&](const Coords& at) {
    std::vector<Complex> elements;
    for (const Tensor& x : operands) elements.push_back(x.complex_at(at, real_of(computed_as)));
    return formula(elements);
  });
}

Tensor from_parts(const Tensor& real, const Tensor& imaginary) {
  const DType dtype = complex_of(promote(real.dtype(), imaginary.dtype()));
  return complex_elementwise({real, imaginary}, dtype, dtype, [](const std::vector<Complex>& x) {
    return Complex{x[0].real, x[1].real};
  });
}

}  // namespace pumice::ops
