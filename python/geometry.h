// The strides of PyTorch's tensors, and those that its CPU kernels give their results.
#pragma once

#include <pumice/tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace pumice::python {

/// Where the elements of a tensor lie. A number has no sizes, and the address 0.
struct Geometry {
  Sizes sizes = {};
  Sizes strides = {};  ///< in elements
  std::uint64_t address = 0;
  std::int64_t item_size = 0;

  /// With exactly the strides of a new tensor, also along axes of size 1.
  bool is_row_major() const;
  /// Whether the elements neither overlap nor leave gaps.
  bool is_dense() const;
  std::int64_t elements() const;
  /// The elements from the first to the last.
  std::int64_t span() const;
};

std::vector<int> channels_last_order(int rank);

/// Memory that PyTorch takes for [count, channels, positions], and that holds the channels last.
struct Images {
  std::int64_t count;
  std::int64_t channels;
  std::int64_t positions;
  DType dtype;

  /// Nothing if the two orders are the same.
  static std::optional<Images> of(const Sizes& sizes, DType dtype);
  /// The true offset and strides of a view, in elements. Nothing if it has none.
  std::optional<std::pair<std::int64_t, Sizes>> view(const Geometry& seen,
                                                     std::int64_t offset) const;
};

/// How a result lies in new memory.
struct Arrangement {
  std::vector<int> order = {};  ///< the axes from outermost to innermost; empty for row-major
  Sizes strides = {};           ///< if those along axes of size 1 do not follow from the order

  Sizes strides_for(const Sizes& sizes) const;
  /// From the sizes in the order of memory.
  Sizes sizes_of(const Sizes& stored) const;
};

enum class StrideRule : std::uint8_t {
  Elementwise,  ///< the order that the operands agree on, as TensorIterator finds it
  Like,         ///< that of `empty_like`
  Format,       ///< channels last if all operands suggest that
  DenseFormat,  ///< the format in which the operand is contiguous, or else the one that it suggests
  Convolution,  ///< channels last if the input or the weight suggests that
  ConvolutionGradient,  ///< the same; in one dimension, only this heeds the input
};

Arrangement arrange(StrideRule rule, std::span<const Geometry* const> operands);

enum class Overlap : std::uint8_t { None, Full, Partial };

/// As PyTorch judges it, which is None unless both are dense.
Overlap overlap(const Geometry& a, const Geometry& b);

}  // namespace pumice::python
