#include "ir/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace pumice::ir {

Coords pick(const Coords& values, const std::vector<int>& axes) {
  Coords picked;
  for (const int axis : axes) picked.push_back(values[axis]);
  return picked;
}

void spread(const Index& flat, const Shape& sizes, const std::vector<int>& axes, Coords& coords) {
  const Coords parts = unflatten(flat, pick(sizes, axes));
  for (int i = 0; i < count(axes); ++i) coords[axes[i]] = parts[i];
}

Layout Layout::row_major(int rank) {
  Layout layout{.order = std::vector<int>(rank)};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  return layout;
}

std::optional<Layout> Layout::as_texture(const std::vector<int64_t>& largest,
                                         const Capabilities& caps) const {
  if (order.empty() || std::ranges::min(largest) == 0) return {};
  for (const Kind shape : {Kind::Texture2D, Kind::Texture3D}) {
    const bool flat = shape == Kind::Texture2D;
    const int64_t limit = flat ? caps.texture_extent_2d : caps.texture_extent_3d;
    Layout texture{shape, order, std::vector<int>(order.size())};
    int direction = 0;
    int64_t extent = 1;
    for (const int axis : std::views::reverse(order)) {
      const int64_t size = ceil_div(largest[axis], axis == order.back() ? kTexel : 1);
      if (size > limit) return {};
      if (extent * size > limit) {
        ++direction;
        extent = 1;
      }
      extent *= size;
      texture.directions[axis] = direction;
    }
    if (direction < (flat ? 2 : 3)) return texture;
  }
  return {};
}

Index Layout::address(const Shape& sizes, const Coords& coords) const {
  return flatten(pick(coords, order), pick(sizes, order));
}

Layout::Texel Layout::texel(const Shape& sizes, const Coords& coords) const {
  Texel texel{.component = coords[order.back()] % kTexel};
  for (const int axis : order) {
    const int group = axis == order.back() ? kTexel : 1;
    Index& position = texel.position.at(directions[axis]);
    position = position * ceil_div(sizes[axis], group) + coords[axis] / group;
  }
  for (Index& position : texel.position) position = recombine(position);
  return texel;
}

std::array<Index, 3> Layout::extents(const Shape& sizes) const {
  std::array<Index, 3> extents{1, 1, 1};
  for (const int axis : order) {
    Index& extent = extents.at(directions[axis]);
    extent = extent * ceil_div(sizes[axis], axis == order.back() ? kTexel : 1);
  }
  return extents;
}

Shape Layout::padded(Shape sizes) const {
  if (is_texture()) sizes[order.back()] = ceil_div(sizes[order.back()], kTexel) * kTexel;
  return sizes;
}

Coords Layout::coords_at(const Shape& sizes, const Index& position) const {
  Coords coords(sizes.size());
  spread(position, padded(sizes), order, coords);
  return coords;
}

}  // namespace pumice::ir
