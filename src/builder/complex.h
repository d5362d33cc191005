// Arithmetic on pairs of expressions. One without an imaginary part is real, and stays so, which
// lets one formula serve both kinds of tensor.
#pragma once

#include "builder/formulas.h"

namespace pumice::ops {

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator-(const Complex& a);
Complex operator*(const Complex& a, const Complex& b);
Complex operator/(const Complex& a, const Complex& b);
Complex conjugate(const Complex& z);
Complex where(const Expr& condition, const Complex& yes, const Complex& no);
Complex guard(const Expr& condition, const Complex& inside, const Complex& outside);
Expr magnitude(const Complex& z);
Expr is_zero(const Complex& z);
/// The point of the unit circle at that angle.
Complex phasor(const Expr& angle);

/// The element of a real or a complex tensor, with broadcasting.
Complex number_at(const Tensor& x, const Coords& at);
/// Builder::map or Builder::complex_map, as `dtype` asks.
Tensor map_numbers(Builder& builder, const Shape& sizes, DType dtype,
                   const std::function<Complex(const Coords&)>& element);

/// As elementwise(), with all operands as complex numbers of the type `computed_as`.
Tensor complex_elementwise(const std::vector<Tensor>& operands, DType computed_as, DType result,
                           const std::function<Complex(const std::vector<Complex>&)>& formula);

/// torch.complex.
Tensor from_parts(const Tensor& real, const Tensor& imaginary);

}  // namespace pumice::ops
