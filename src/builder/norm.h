#pragma once

#include <vector>

#include "builder/common.h"

namespace pumice::ops {

/// The norms differ only in which axes their statistics span, and which their weights follow.
struct Norm {
  Tensor x;  ///< for a group norm, with the channels split into groups and their members
  std::vector<int> axes;
  std::vector<int> parameter_axes;

  static Norm layer(const Tensor& x, const Shape& normalized);
  static Norm group(const Tensor& x, const Index& groups);
  static Norm instance(const Tensor& x);
  static Norm batch(const Tensor& x);

  /// Those of `x`, with 1 along `axes`.
  Shape statistic_sizes() const;

  /// The entry of a weight or bias, or of a statistic, that applies to the element of `x` at `at`.
  Expr parameter(const Tensor& values, const Coords& at) const;
  Expr statistic(const Tensor& values, const Coords& at) const;
};

}  // namespace pumice::ops
