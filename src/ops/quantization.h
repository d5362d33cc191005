#pragma once

#include "builder/common.h"

namespace pumice::ops {

/// Each broadcasts to the tensor. `inverse` is one over the scale, which PyTorch multiplies by.
struct Affine {
  Tensor scale;
  Tensor inverse;
  Tensor zero_point;
};

/// `values`, which has an entry for each position along `axis`, made to broadcast to `x`.
Tensor along_axis(const Tensor& values, const Tensor& x, int64_t axis);

/// `values`, which has an entry for each block of `x`, with that entry at each of its elements.
Tensor by_blocks(const Tensor& values, const Tensor& x, const Shape& block);

/// Which end of a byte holds the first of its quantized values.
enum class First : std::uint8_t { Low, High };
/// As int8, the rows of quantized values that `packed` holds in uint8, each raised by half of its
/// range.
Tensor unpack_codes(const Tensor& packed, int bits, First first);

/// To the whole range of `dtype`.
Tensor quantize(const Tensor& x, const Affine& affine, DType dtype);
Tensor dequantize(const Tensor& x, const Affine& affine, DType dtype = DType::Float32);

}  // namespace pumice::ops
