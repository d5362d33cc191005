#pragma once

#include <pumice/export.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace pumice {

enum class DType : std::uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  UInt16,
  UInt32,
  Float8E4M3FN,
  Float8E5M2,
  Complex32,  ///< a pair of Float16, the real part first
  Complex64,
  Complex128,
};

/// Bytes in one element. Like all functions, it throws Error for a number that is no DType.
PUMICE_API std::size_t item_size(DType dtype);

/// PyTorch's name for the type, such as "float32".
PUMICE_API std::string_view dtype_name(DType dtype);

/// The inverse of dtype_name(). Throws UnsupportedError for any other name.
PUMICE_API DType dtype_from_name(std::string_view name);

}  // namespace pumice
