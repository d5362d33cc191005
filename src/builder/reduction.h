#pragma once

#include <vector>

#include "builder/call.h"
#include "builder/common.h"

namespace pumice::ops {

/// Reductions over some axes of a shape.
class Reduction {
 public:
  Reduction(Builder& builder, Shape sizes, std::vector<int> axes, bool keepdim);
  /// Over the axes in the argument `dim`, or all of them if it is absent or empty.
  Reduction(const Call& c, const Tensor& x);

  Index length() const { return ir::product(ir::pick(sizes_, axes_)); }
  /// The shape with 1 along the axes.
  Shape kept_sizes() const;
  /// The row-major position of an element among those that are folded together.
  Expr position(const Coords& at) const;

  /// The reduction, as a function of coordinates within the shape, of which those along the axes do
  /// not matter. Another reduction's `element` may use it. Each evaluation is a reduction of its
  /// own.
  ElementAt reduce(const ir::Function& function, const Expr& initial,
                   const ElementAt& element) const;
  ElementAt sum(DType dtype, const ElementAt& element) const;
  ElementAt mean(DType dtype, const ElementAt& element) const;
  /// `function` is fn::min or fn::max.
  ElementAt extreme(const ir::Function& function, DType dtype, const ElementAt& element) const;

  /// The tensor of results.
  Tensor finish(DType dtype, const ElementAt& formula) const;

 private:
  Builder& builder_;
  Shape sizes_;
  std::vector<int> axes_;
  bool keepdim_;
};

inline ElementAt elements_of(const Tensor& x) {
  return [x](const Coords& at) { return x.at(at); };
}

/// The first argument in the type that sums take: `dtype`, or else int64 for integers and bools.
Tensor widened_input(const Call& c);

/// Where the least (fn::min) or greatest (fn::max) element first occurs. NaN beats every number.
Tensor position_of_extreme(const Reduction& over, const ir::Function& function, DType dtype,
                           const ElementAt& element);

/// The elements of `x` at `positions` along an axis.
Tensor take_along(const Tensor& x, int axis, const Tensor& positions);

/// Integers, where they can be had, in the order of the elements. NaN is the greatest.
Tensor sort_keys(const Tensor& x);
/// The positions, as int32, that put `x` in stable order along an axis. NaN is the greatest.
Tensor sorted_positions(const Tensor& x, int axis, bool descending);

}  // namespace pumice::ops
