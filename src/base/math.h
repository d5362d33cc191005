// Integer arithmetic and hashing.
#pragma once

#include <cstdint>
#include <iterator>

#include "base/error.h"

namespace pumice {

using std::int64_t;

/// Division and remainder that round toward minus infinity, for a positive divisor.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size or index overflows 64 bits");
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size or index overflows 64 bits");
  return product;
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
