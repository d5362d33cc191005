#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "check/exercise.h"

namespace pumice::check {
namespace {

constexpr unsigned kHalfSign = 0x8000;
constexpr unsigned kHalfInfinity = 0x7c00;

std::uint16_t half_bits(double value) {
  if (std::isnan(value)) return kHalfInfinity + 0x200;
  // The exponent goes above the significand, whose leading bit and carry add to it.
  const int exponent = std::clamp(std::ilogb(value), -14, 16);
  const double bits =
      (exponent + 14) * 1024 + std::nearbyint(std::ldexp(std::abs(value), 10 - exponent));
  return (std::signbit(value) ? kHalfSign : 0) |
         static_cast<unsigned>(std::min<double>(bits, kHalfInfinity));
}

double half_value(std::uint16_t bits) {
  const unsigned size = bits & ~kHalfSign;
  const int exponent = std::max(static_cast<int>(size >> 10U) - 1, 0);
  double value = std::ldexp(size - exponent * 1024, exponent - 24);
  if (size >= kHalfInfinity) value = size == kHalfInfinity ? HUGE_VAL : NAN;
  return size == bits ? value : -value;
}

}  // namespace

std::vector<std::byte> Numbers::bytes() const {
  std::vector<std::byte> all;
  const auto add = [&](auto element) {
    std::ranges::copy(std::as_bytes(std::span(&element, 1)), std::back_inserter(all));
  };
  for (const double value : values) {
    if (dtype == DType::Float32) add(static_cast<float>(value));
    if (dtype == DType::Float16) add(half_bits(value));
    if (dtype == DType::BFloat16)
      add(static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) >>
                                     16U));
    if (dtype == DType::Int8) add(static_cast<std::int8_t>(value));
    if (dtype == DType::Int32) add(static_cast<std::int32_t>(value));
    if (dtype == DType::Int64) add(static_cast<std::int64_t>(value));
  }
  return all;
}

std::vector<double> Numbers::read(DType dtype, std::span<const std::byte> bytes) {
  std::vector<double> values;
  for (; !bytes.empty(); bytes = bytes.subspan(item_size(dtype))) {
    const auto next = [&](auto element) {
      std::memcpy(&element, bytes.data(), sizeof element);
      return element;
    };
    if (dtype == DType::Float32) values.push_back(next(0.0F));
    if (dtype == DType::Float16) values.push_back(half_value(next(std::uint16_t{})));
    if (dtype == DType::Int64) values.push_back(static_cast<double>(next(std::int64_t{})));
  }
  return values;
}

}  // namespace pumice::check
