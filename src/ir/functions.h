// The scalar functions. Each row gives the GLSL for float, integer and bool operands; an empty
// entry means that the function does not exist for that kind. What GLSL lacks, or gets wrong on
// some driver, is in kernels/math.glsl. Devices without int64 call i64_<name> in int64.glsl.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace pumice::ir {

struct Function {
  enum class Class : std::uint8_t {
    Cheap,      ///< about one instruction; works in float64 too
    Predicate,  ///< the same, with a bool result
    Costly,     ///< a few instructions; works in float64 too
    Transcendental,
    Bits,  ///< free; between the bits of an int32 and a float32
  };
  std::string_view name;
  Class kind;
  std::string_view for_float;
  std::string_view for_integer = {};
  std::string_view for_bool = {};
  std::string_view for_double = {};  ///< of a transcendental function

  constexpr std::string_view form_for(DType operands) const {
    if (operands == DType::Float64 && !for_double.empty()) return for_double;
    return is_float(operands) ? for_float : (is_integer(operands) ? for_integer : for_bool);
  }
  constexpr DType result_for(DType operands) const {
    if (kind == Class::Bits) return is_float(operands) ? DType::Int32 : DType::Float32;
    return kind == Class::Predicate ? DType::Bool : operands;
  }
};

/// A paged tensor has a table with the first row in memory of each page of so many rows. fn::paged
/// gives the place of a row, from its entry in that table and its number. A page that is written to
/// is in one table alone.
inline constexpr int kPageRows = 64;

namespace fn {

using enum Function::Class;

// clang-format off
inline constexpr Function add{"add", Cheap, "{0} + {1}", "{0} + {1}", "{0} || {1}"};
inline constexpr Function sub{"sub", Cheap, "difference({0}, {1})", "{0} - {1}"};
inline constexpr Function mul{"mul", Cheap, "{0} * {1}", "{0} * {1}", "{0} && {1}"};
inline constexpr Function div{"div", Costly, "{0} / {1}", "trunc_div({0}, {1})"};
inline constexpr Function neg{"neg", Cheap, "-{0}", "-{0}"};
inline constexpr Function abs{"abs", Cheap, "abs({0})", "abs({0})", "{0}"};
inline constexpr Function min{"min", Cheap, "nan_min({0}, {1})", "min({0}, {1})", "{0} && {1}"};
inline constexpr Function max{"max", Cheap, "nan_max({0}, {1})", "max({0}, {1})", "{0} || {1}"};
inline constexpr Function eq{"eq", Predicate, "{0} == {1}", "{0} == {1}", "{0} == {1}"};
inline constexpr Function lt{"lt", Predicate, "{0} < {1}", "{0} < {1}", "!{0} && {1}"};
inline constexpr Function le{"le", Predicate, "{0} <= {1}", "{0} <= {1}", "!{0} || {1}"};
inline constexpr Function is_nan{"is_nan", Predicate, "is_nan({0})"};
inline constexpr Function bit_and{"bit_and", Cheap, "", "{0} & {1}", "{0} && {1}"};
inline constexpr Function bit_or{"bit_or", Cheap, "", "{0} | {1}", "{0} || {1}"};
inline constexpr Function bit_xor{"bit_xor", Cheap, "", "{0} ^ {1}", "{0} != {1}"};
inline constexpr Function bit_not{"bit_not", Cheap, "", "~{0}", "!{0}"};
inline constexpr Function bit_at{"bit_at", Cheap, "", "1 << {0}"};
inline constexpr Function paged{"paged", Cheap, "", "{0} + ({1} & 63)"};
inline constexpr Function from_bits{"from_bits", Bits, "", "intBitsToFloat({0})"};
inline constexpr Function to_bits{"to_bits", Bits, "floatBitsToInt({0})"};
inline constexpr Function philox{"philox", Transcendental, "", "philox_word({0}, {1}, {2})"};
inline constexpr Function scramble{"scramble", Costly, "", "scramble({0})"};
inline constexpr Function floor{"floor", Cheap, "floor({0})"};
inline constexpr Function ceil{"ceil", Cheap, "ceil({0})"};
inline constexpr Function trunc{"trunc", Cheap, "trunc({0})"};
inline constexpr Function round{"round", Cheap, "roundEven({0})"};
inline constexpr Function sqrt{"sqrt", Costly, "sqrt({0})"};
inline constexpr Function rsqrt{"rsqrt", Costly, "inversesqrt({0})"};
inline constexpr Function exp{"exp", Transcendental, "safe_exp({0})", "", "", "libm64_exp({0})"};
inline constexpr Function log{"log", Transcendental, "log({0})", "", "", "libm64_log({0})"};
inline constexpr Function tanh{"tanh", Transcendental, "safe_tanh({0})", "", "", "libm64_tanh({0})"};
// The cosine and the sine of so many whole turns.
inline constexpr Function turn_cos{"turn_cos", Transcendental, "turns_point({0}).x", "", "", "turns_point({0}).x"};
inline constexpr Function turn_sin{"turn_sin", Transcendental, "turns_point({0}).y", "", "", "turns_point({0}).y"};
inline constexpr Function erf{"erf", Transcendental, "erf({0})"};
inline constexpr Function normal_cdf{"normal_cdf", Transcendental, "normal_cdf({0})"};
inline constexpr Function sigmoid{"sigmoid", Transcendental, "sigmoid({0})", "", "", "libm64_sigmoid({0})"};
// clang-format on

}  // namespace fn
}  // namespace pumice::ir
