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
};

constexpr std::array<Row, 10> kRows = {{{"bool", 1},
                                        {"uint8", 1},
                                        {"int8", 1},
                                        {"int16", 2},
                                        {"int32", 4},
                                        {"int64", 8},
                                        {"float16", 2},
                                        {"bfloat16", 2},
                                        {"float32", 4},
                                        {"float64", 8}}};

const Row& row_of(DType dtype) {
  const auto number = static_cast<std::size_t>(dtype);
  if (number >= kRows.size()) fail("{} is not a value of DType", number);
  return kRows[number];
}

}  // namespace

std::size_t item_size(DType dtype) { return row_of(dtype).size; }

std::string_view dtype_name(DType dtype) { return row_of(dtype).name; }

DType dtype_from_name(std::string_view name) {
  const auto* row = std::ranges::find(kRows, name, &Row::name);
  if (row == kRows.end()) unsupported("the dtype {} is not supported", name);
  return static_cast<DType>(row - kRows.begin());
}

DType promote(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::UInt8 && b == DType::Int8) return DType::Int16;
  if (a == DType::Float16 && b == DType::BFloat16) return DType::Float32;
  return b;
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
