#pragma once

#include <pumice/layout.h>

#include <vector>

#include "ir/layout.h"

namespace pumice::ir {

/// How a public Layout stores a tensor: as another tensor, which is row-major and has the packed
/// axis last. That one has at least three axes, unless the layout is the plain one.
class Packed {
 public:
  Packed(pumice::Layout layout, int rank, Texel texel);

  const Layout& layout() const { return layout_; }

  Shape stored_sizes(const Shape& sizes) const { return stored(sizes, 1); }
  Coords stored_coords(const Coords& coords) const { return stored(coords, 0); }
  /// The way back, for sizes, strides or coordinates. It drops the axes that were added.
  Coords original(const Coords& stored) const;

  /// The stored sizes with their padding, and the strides over those, in the original order. They
  /// keep the added axes from the packed one on, if that is padded.
  Shape padded_sizes(const Shape& sizes) const;
  Shape strides(const Shape& sizes) const;

 private:
  Coords stored(const Coords& values, const Index& added) const;
  Coords unpermuted(const Coords& stored, int dropped) const;
  int added_without_padding() const;

  int added_ = 0;
  std::vector<int> axes_;  ///< by stored axis, the original one; those that were added count too
  Layout layout_;
};

}  // namespace pumice::ir
