#pragma once

#include <pumice/dtype.h>

#include <cstdint>
#include <span>

namespace pumice {

inline constexpr DType kLastDType = DType::Complex128;

constexpr bool is_complex(DType dtype) { return dtype >= DType::Complex32; }
constexpr bool is_float8(DType dtype) {
  return dtype == DType::Float8E4M3FN || dtype == DType::Float8E5M2;
}
constexpr bool is_float(DType dtype) {
  return (dtype >= DType::Float16 && dtype <= DType::Float64) || is_float8(dtype);
}
constexpr bool is_integer(DType dtype) {
  return dtype != DType::Bool && !is_float(dtype) && !is_complex(dtype);
}
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::UInt8 || dtype == DType::UInt16 || dtype == DType::UInt32;
}

/// Bools, integers, floats and complex numbers count from 0 to 3.
constexpr int category_of(DType dtype) {
  if (is_complex(dtype)) return 3;
  return is_float(dtype) ? 2 : (is_integer(dtype) ? 1 : 0);
}

/// The type of the parts of a complex one. Any other stays.
constexpr DType real_of(DType dtype) {
  if (dtype == DType::Complex32) return DType::Float16;
  if (dtype == DType::Complex64) return DType::Float32;
  return dtype == DType::Complex128 ? DType::Float64 : dtype;
}
constexpr DType complex_of(DType dtype) {
  if (real_of(dtype) == DType::Float16) return DType::Complex32;
  return real_of(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

/// The type that arithmetic on `dtype` is done in: narrow floats widen to float32, and integers to
/// the first of int32 and int64 that holds them.
constexpr DType compute_type(DType dtype) {
  if (is_float(dtype)) return dtype == DType::Float64 ? dtype : DType::Float32;
  if (dtype == DType::Int64 || dtype == DType::UInt32) return DType::Int64;
  return is_integer(dtype) ? DType::Int32 : dtype;
}

/// torch.promote_types.
DType promote(DType a, DType b);

/// The bytes of a dense tensor. Throws on a negative size or on overflow.
std::int64_t dense_bytes(DType dtype, std::span<const std::int64_t> sizes);

inline std::string_view format_as(DType dtype) { return dtype_name(dtype); }

}  // namespace pumice
