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
};

/// Bytes in one element. Like all functions, it throws Error for a number that is no DType.
PUMICE_API std::size_t item_size(DType dtype);

/// PyTorch's name for the type, such as "float32".
PUMICE_API std::string_view dtype_name(DType dtype);

/// The inverse of dtype_name(). Throws UnsupportedError for any other name.
PUMICE_API DType dtype_from_name(std::string_view name);

}  // namespace pumice
