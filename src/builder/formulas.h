// What the elementwise families share: more scalar functions, formulas made of them, and the ways
// in which operators promote their operands.
#pragma once

#include <functional>

#include "builder/call.h"
#include "builder/common.h"

namespace pumice::ops {

/// Rows as in ir/functions.h. Those of kernels/libm.glsl are slower than GLSL's own, and accurate.
namespace libm {

using enum ir::Function::Class;

// clang-format off
inline constexpr ir::Function signbit{"signbit", Predicate, "libm_signbit({0})"};
inline constexpr ir::Function div{"rounded_div", Costly, "libm_div({0}, {1})"};
inline constexpr ir::Function fmod{"fmod", Costly, "libm_fmod({0}, {1})"};
inline constexpr ir::Function pow{"pow", Transcendental, "libm_pow({0}, {1})", "integer_pow({0}, {1})", "", "libm64_pow({0}, {1})"};
inline constexpr ir::Function exp{"accurate_exp", Transcendental, "libm_exp({0})", "", "", "libm64_exp({0})"};
inline constexpr ir::Function exp2{"exp2", Transcendental, "libm_exp2({0})", "", "", "libm64_exp2({0})"};
inline constexpr ir::Function expm1{"expm1", Transcendental, "libm_expm1({0})", "", "", "libm64_expm1({0})"};
inline constexpr ir::Function log{"accurate_log", Transcendental, "libm_log({0})", "", "", "libm64_log({0})"};
inline constexpr ir::Function log2{"log2", Transcendental, "libm_log2({0})", "", "", "libm64_log({0}) * 1.4426950408889634lf"};
inline constexpr ir::Function log10{"log10", Transcendental, "libm_log10({0})", "", "", "libm64_log({0}) * 0.4342944819032518lf"};
inline constexpr ir::Function log1p{"log1p", Transcendental, "libm_log1p({0})", "", "", "libm64_log1p({0})"};
inline constexpr ir::Function logaddexp{"logaddexp", Transcendental, "libm_logaddexp({0}, {1})", "", "", "libm64_logaddexp({0}, {1})"};
inline constexpr ir::Function sin{"sin", Transcendental, "libm_sincos({0}).x", "", "", "libm64_sincos({0}).x"};
inline constexpr ir::Function cos{"cos", Transcendental, "libm_sincos({0}).y", "", "", "libm64_sincos({0}).y"};
inline constexpr ir::Function tan{"tan", Transcendental, "libm_tan({0})", "", "", "libm64_tan({0})"};
inline constexpr ir::Function asin{"asin", Transcendental, "libm_atan2({0}, libm_leg({0}))", "", "", "libm64_atan2({0}, libm64_leg({0}))"};
inline constexpr ir::Function acos{"acos", Transcendental, "libm_atan2(libm_leg({0}), {0})", "", "", "libm64_atan2(libm64_leg({0}), {0})"};
inline constexpr ir::Function atan{"atan", Transcendental, "libm_atan2({0}, 1.0)", "", "", "libm64_atan2({0}, 1.0lf)"};
inline constexpr ir::Function atan2{"atan2", Transcendental, "libm_atan2({0}, {1})", "", "", "libm64_atan2({0}, {1})"};
inline constexpr ir::Function sinh{"sinh", Transcendental, "libm_sinh({0})", "", "", "libm64_sinh({0})"};
inline constexpr ir::Function cosh{"cosh", Transcendental, "libm_cosh({0})", "", "", "libm64_cosh({0})"};
inline constexpr ir::Function asinh{"asinh", Transcendental, "libm_asinh({0})"};
inline constexpr ir::Function acosh{"acosh", Transcendental, "libm_acosh({0})"};
inline constexpr ir::Function atanh{"atanh", Transcendental, "libm_atanh({0})"};
// The count must be from 0 to below the width.
inline constexpr ir::Function shift_left{"shift_left", Cheap, "", "{0} << {1}"};
inline constexpr ir::Function shift_right{"shift_right", Cheap, "", "{0} >> {1}"};
// clang-format on

}  // namespace libm

/// A number in the type of `like`.
inline Expr number_like(double value, const Expr& like) { return constant(value, like->dtype); }
inline Expr magnitude(const Expr& x) { return call(fn::abs, {x}); }
inline Expr sigmoid(const Expr& x) { return call(fn::sigmoid, {x}); }
/// These are false for integers and bools.
Expr is_nan(const Expr& x);
Expr is_infinite(const Expr& x);

Expr copy_sign(const Expr& x, const Expr& sign);
Expr hypot(const Expr& a, const Expr& b);
/// The common fixed exponents cost a few instructions.
Expr power(const Expr& base, const Expr& exponent);

/// A scalar argument, in the type that arithmetic on `dtype` is done in.
Expr scalar(const Call& c, std::string_view name, DType dtype);

using Unary = std::function<Expr(const Expr&)>;
using Binary = std::function<Expr(const Expr&, const Expr&)>;

/// An operator on its first argument whose result has that type, a float type, or is a bool.
Build same_type(const Unary& formula);
Build floating(const Unary& formula);
Build predicate(const Unary& formula);
/// An operator on its first argument and `other`, in their common type or a float type.
Build promoted(const Binary& formula);
Build promoted_to_float(const Binary& formula);

/// For an in-place operator whose overload is not named as the plain one's.
Build in_place(const Build& build);

/// The last parameters of an operator that makes a tensor.
inline constexpr std::string_view kTensorOptions =
    "dtype=None, ~layout=None, ~device=None, ~pin_memory=None";

}  // namespace pumice::ops
