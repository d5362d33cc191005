// Views and copies that several families build on.
#pragma once

#include <string_view>

#include "ops/common.h"

namespace pumice::ops {

/// Adds leading axes up to `rank`.
Tensor at_least(Tensor x, int rank);
inline Tensor flattened(const Tensor& x) { return reshape(x, {x.numel()}); }
Tensor diagonal(const Tensor& x, const Index& offset, int64_t dim1, int64_t dim2);

/// Makes the calls fail for whose sizes `a` and `b` are equal.
void require_unequal(Builder& builder, const Index& a, const Index& b, const std::string& message);

/// Whether PyTorch would find `x` to be in a memory format, given by its name in Python.
bool has_format(const Tensor& x, std::string_view format);

Tensor cat(std::vector<Tensor> parts, int64_t dim);

inline Tensor zeros(Builder& builder, Shape sizes, DType dtype) {
  return full(builder, std::move(sizes), dtype, {builder, ir::boolean(false)});
}

/// `position` modulo `size`, which may be that of an empty axis.
inline Index wrapped(const Index& position, const Index& size) {
  return size.is(0) ? 0 : position % size;
}

}  // namespace pumice::ops
