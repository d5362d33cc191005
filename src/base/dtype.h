#pragma once

#include <pumice/dtype.h>

#include <cstdint>
#include <span>

namespace pumice {

constexpr bool is_float(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }

/// The type that arithmetic on `dtype` is done in: 16-bit floats widen to float32, and narrow
/// integers to int32.
constexpr DType compute_type(DType dtype) {
  if (dtype == DType::Float16 || dtype == DType::BFloat16) return DType::Float32;
  return is_integer(dtype) && dtype != DType::Int64 ? DType::Int32 : dtype;
}

/// torch.promote_types.
DType promote(DType a, DType b);

/// The bytes of a dense tensor. Throws on a negative size or on overflow.
std::int64_t dense_bytes(DType dtype, std::span<const std::int64_t> sizes);

inline std::string_view format_as(DType dtype) { return dtype_name(dtype); }

}  // namespace pumice
