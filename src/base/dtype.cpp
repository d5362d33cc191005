#include "base/dtype.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/math.h"

namespace pumice {
namespace {

struct Row {
  std::string_view name;
  std::size_t size;
  int rank;  ///< in promotion
};

// clang-format off
constexpr std::array<Row, 17> kRows = {{
    {"bool", 1, 0}, {"uint8", 1, 1}, {"int8", 1, 2}, {"int16", 2, 4}, {"int32", 4, 6},
    {"int64", 8, 7}, {"float16", 2, 10}, {"bfloat16", 2, 11}, {"float32", 4, 12},
    {"float64", 8, 13}, {"uint16", 2, 3}, {"uint32", 4, 5}, {"float8_e4m3fn", 1, 8},
    {"float8_e5m2", 1, 9}, {"complex32", 4, 14}, {"complex64", 8, 15}, {"complex128", 16, 16}}};
// clang-format on

const Row& row_of(DType dtype) {
  const auto number = static_cast<std::size_t>(dtype);
  if (number >= kRows.size()) fail("{} is not a value of DType", number);
  return kRows[number];
}

}  // namespace

std::size_t item_size(DType dtype) { return row_of(dtype).size; }

std::string_view dtype_name(DType dtype) { return row_of(dtype).name; }

DType dtype_from_name(std::string_view name) {
  const auto row = std::ranges::find(kRows, name, &Row::name);
  if (row == kRows.end()) unsupported("the dtype {} is not supported", name);
  return static_cast<DType>(row - kRows.begin());
}

DType promote(DType a, DType b) {
  if (row_of(a).rank > row_of(b).rank) std::swap(a, b);
  if (is_complex(b)) return complex_of(promote(real_of(a), real_of(b)));
  // Neither of two types of one size and category holds the other.
  if (a == b || item_size(a) < item_size(b) || category_of(a) != category_of(b)) {
    const bool needs_sign = is_unsigned(b) && is_integer(a) && !is_unsigned(a);
    if (!needs_sign) return b;
  }
  if (is_float(b)) return is_float8(b) ? DType::Float16 : DType::Float32;
  return item_size(b) == 1 ? DType::Int16 : (item_size(b) == 2 ? DType::Int32 : DType::Int64);
}

std::int64_t dense_bytes(DType dtype, std::span<const std::int64_t> sizes) {
  auto bytes = static_cast<std::int64_t>(item_size(dtype));
  for (const std::int64_t size : sizes) {
    if (size < 0) fail("a tensor cannot have the size {}", size);
    bytes = checked_mul(bytes, size);
  }
  return bytes;
}

}  // namespace pumice
