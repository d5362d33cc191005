#pragma once

#include "ops/common.h"

namespace pumice::ops {

/// Each broadcasts to the tensor. `inverse` is one over the scale, which PyTorch multiplies by.
struct Affine {
  Tensor scale;
  Tensor inverse;
  Tensor zero_point;
};

/// `values`, which has an entry for each position along `axis`, made to broadcast to `x`.
Tensor along_axis(const Tensor& values, const Tensor& x, int64_t axis);

/// To the whole range of `dtype`.
Tensor quantize(const Tensor& x, const Affine& affine, DType dtype);
Tensor dequantize(const Tensor& x, const Affine& affine, DType dtype = DType::Float32);

}  // namespace pumice::ops
