// Python's numbers in a graph. An integer is an Index, and a truth value one that is 0 or 1. A
// float that varies is a Tensor that is a number, in float64.
#pragma once

#include "builder/call.h"

namespace pumice::ops {

/// The only element of an integer or bool tensor. A call waits for the GPU here.
Index read_integer(const Tensor& x, ir::Range range = {});

/// Makes the floats in an argument fit for a shader: float32, unless `in_float64`.
Item for_shaders(Item item, bool in_float64);
/// Whether this is a float64 tensor, or a float that was computed from one.
bool reads_float64(const Item& item);

/// Builder::prefer_fixed for each, which it then returns.
inline Shape rather_fixed(Builder& builder, Shape sizes) {
  for (const Index& size : sizes) builder.prefer_fixed(size);
  return sizes;
}

}  // namespace pumice::ops
