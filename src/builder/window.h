#pragma once

#include "builder/common.h"

namespace pumice::ops {

/// A window that slides over the last axes of a tensor, for convolution and pooling.
struct Window {
  Shape kernel;
  Shape stride;
  Shape padding;  ///< before the first element
  Shape dilation;

  int rank() const { return count(kernel); }

  /// Throws unless kernel, stride and dilation are positive and the padding is not negative.
  void validate(Builder& builder) const;

  /// How many positions there are along each axis of `input`, with `after` as the other padding.
  Shape positions(Builder& builder, const Shape& input, const Shape& after,
                  bool ceil_mode = false) const;

  /// Where the element `offset` of the window at `position` lies. That may be in the padding.
  Coords source(const Coords& position, const Coords& offset) const;

  /// The other way round: the position whose element `offset` lies at `place`, and whether there
  /// is one among `positions`.
  std::pair<Coords, Expr> covering(const Coords& place, const Coords& offset,
                                   const Shape& positions) const;
};

/// Whether `at` lies within `sizes`.
Expr inside(const Coords& at, const Shape& sizes);

}  // namespace pumice::ops
