#include "ir/packing.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace pumice::ir {

Packed::Packed(pumice::Layout layout, int rank, Texel texel)
    : added_(layout == pumice::Layout{} ? 0 : std::max(3 - rank, 0)),
      layout_(Layout::row_major(rank + added_)) {
  axes_ = layout_.order;
  if (layout == pumice::Layout{}) return;
  const int width = count(axes_) - 1;
  const int packed = width - static_cast<int>(layout.packing);
  std::rotate(axes_.begin() + packed, axes_.begin() + packed + 1, axes_.end());
  if (layout.backing == Backing::Buffer) return;

  layout_.kind = layout.backing;
  layout_.format = texel;
  const bool deep = layout.backing == Backing::Texture3D;
  for (const int axis : axes_) {
    // In two dimensions, the texels of a pixel's channels lie side by side.
    const bool across = axis == width || (!deep && axis == packed && axis == width - 2);
    layout_.directions.push_back(across ? 0 : (deep && axis < width - 1 ? 2 : 1));
  }
}

Coords Packed::stored(const Coords& values, const Index& added) const {
  Coords all(added_, added);
  all.insert(all.end(), values.begin(), values.end());
  return pick(all, axes_);
}

Coords Packed::unpermuted(const Coords& stored, int dropped) const {
  Coords all(stored.size());
  for (int i = 0; i < count(stored); ++i) all[axes_[i]] = stored[i];
  return {all.begin() + dropped, all.end()};
}

Coords Packed::original(const Coords& stored) const { return unpermuted(stored, added_); }

int Packed::added_without_padding() const {
  return layout_.is_texture() ? std::min(added_, axes_.back()) : added_;
}

Shape Packed::padded_sizes(const Shape& sizes) const {
  return unpermuted(layout_.padded(stored_sizes(sizes)), added_without_padding());
}

Shape Packed::strides(const Shape& sizes) const {
  Shape strides = layout_.padded(stored_sizes(sizes));
  Index stride = 1;
  for (Index& entry : std::views::reverse(strides)) {
    const Index size = std::exchange(entry, stride);
    stride = stride * size;
  }
  return unpermuted(strides, added_without_padding());
}

}  // namespace pumice::ir
