// Integer arithmetic and hashing.
#pragma once

#include <cstdint>
#include <iterator>
#include <optional>

#include "base/error.h"

namespace pumice {

using std::int64_t;

/// Division and remainder that round toward minus infinity, for a positive divisor.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Nothing if it overflows.
constexpr std::optional<int64_t> exact_sum(int64_t a, int64_t b) {
  if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) return {};
  return a + b;
}

constexpr std::optional<int64_t> exact_product(int64_t a, int64_t b) {
  const auto magnitude = [](int64_t x) {
    return x < 0 ? 0 - static_cast<std::uint64_t>(x) : static_cast<std::uint64_t>(x);
  };
  // Nearly all sizes are small, and need no division.
  if ((magnitude(a) | magnitude(b)) >> 31U == 0 || a == 0) return a * b;
  if (magnitude(b) > magnitude((a < 0) != (b < 0) ? INT64_MIN : INT64_MAX) / magnitude(a))
    return {};
  return a * b;
}

inline int64_t checked_add(int64_t a, int64_t b) {
  if (const auto sum = exact_sum(a, b)) return *sum;
  fail("a size or index overflows 64 bits");
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  if (const auto product = exact_product(a, b)) return *product;
  fail("a size or index overflows 64 bits");
}

/// Folds `value` into a hash. Not for anything that is stored.
constexpr std::uint64_t hash_mix(std::uint64_t seed, std::uint64_t value) {
  const std::uint64_t mixed = (seed ^ (seed >> 29U)) * 0x9e3779b97f4a7c15ULL + value;
  return (mixed ^ (mixed >> 32U)) * 0xd6e8feb86659fd93ULL;
}

/// The size of a container as an int, the type of ranks, axes and ids.
template <typename Container>
constexpr int count(const Container& container) {
  return static_cast<int>(std::size(container));
}

}  // namespace pumice
