// Small problems whose answers the host knows.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "builder/call.h"

namespace pumice::check {

/// A tensor on the host.
struct Numbers {
  DType dtype = DType::Float32;
  std::vector<int64_t> sizes;
  std::vector<double> values;

  /// Floats are rounded to nearest even, but bfloat16 must hold its values.
  std::vector<std::byte> bytes() const;
  /// The values in bytes of float32, float16 or int64.
  static std::vector<double> read(DType dtype, std::span<const std::byte> bytes);
};

struct Exercise {
  std::string name;
  std::vector<Numbers> inputs;
  std::function<ops::Tensor(const std::vector<ops::Tensor>&)> build;
  std::vector<double> answer;
  double tolerance = 0;  ///< of each element
};

// Exercises with different seeds have different answers.

/// A of m by k times B of n by k, into float32. With `across`, both lie with K outermost.
Exercise matmul(int seed, DType dtype, int64_t m, int64_t n, int64_t k, bool across = false);
/// The same for A in float16 and B in 4 bits.
Exercise int4_matmul(int seed, int64_t m, int64_t n, int64_t k);
Exercise attention(int seed, DType dtype, int64_t rows, int64_t keys, int64_t head,
                   bool causal = false);
Exercise row_sums(int seed, int64_t rows, int64_t columns);
/// From float32 to float16: ties, their neighbours, and both ends of the range.
Exercise rounding(int seed);
/// Stores an odd number of float16, one for each invocation.
Exercise narrow_store(int seed);
Exercise int64_arithmetic(int seed);
Exercise index_add(int seed);

}  // namespace pumice::check
