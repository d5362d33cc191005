#include "ir/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>
#include <utility>

#include "ir/expr.h"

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

std::optional<Layout> Layout::as_texture(const std::vector<int64_t>& largest, Texel texel,
                                         const Capabilities& caps) const {
  if (order.empty() || std::ranges::min(largest) == 0) return {};
  for (const Backing shape : {Backing::Texture2D, Backing::Texture3D}) {
    const bool flat = shape == Backing::Texture2D;
    const int64_t limit = flat ? caps.texture_extent_2d : caps.texture_extent_3d;
    Layout texture{shape, order, std::vector<int>(order.size()), texel};
    int direction = 0;
    int64_t extent = 1;
    for (const int axis : std::views::reverse(order)) {
      const int64_t size = ceil_div(largest[axis], axis == order.back() ? texture.per_texel() : 1);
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
  return placed ? at(Coords{*placed}, coords)[0] : flatten(pick(coords, order), pick(sizes, order));
}

Layout::Spot Layout::spot(const Shape& sizes, const Coords& coords) const {
  Spot spot{.component = coords[order.back()] % per_texel()};
  for (const int axis : order) {
    const int group = axis == order.back() ? per_texel() : 1;
    Index& position = spot.position.at(directions[axis]);
    position = position * ceil_div(sizes[axis], group) + coords[axis] / group;
  }
  for (Index& position : spot.position) position = recombine(position);
  return spot;
}

std::array<Index, 3> Layout::extents(const Shape& sizes) const {
  std::array<Index, 3> extents{1, 1, 1};
  for (const int axis : order) {
    Index& extent = extents.at(directions[axis]);
    extent = extent * ceil_div(sizes[axis], axis == order.back() ? per_texel() : 1);
  }
  return extents;
}

Shape Layout::padded(Shape sizes) const {
  if (is_texture()) sizes[order.back()] = ceil_div(sizes[order.back()], per_texel()) * per_texel();
  return sizes;
}

Coords Layout::coords_at(const Shape& sizes, const Index& position) const {
  Coords coords(sizes.size());
  spread(position, padded(sizes), order, coords);
  return coords;
}

namespace {

int64_t bound_of(const Index& size, std::span<const Range> symbols) {
  return std::max<int64_t>(upper_bound(size, symbols), 1);
}

int texture_limit(const Layout& layout, const Capabilities& caps) {
  return layout.dimensions() == 2 ? caps.texture_extent_2d : caps.texture_extent_3d;
}

}  // namespace

bool can_hold(const Layout& layout, DType stored, const Shape& sizes, const Capabilities& caps) {
  const int64_t elements = bound_of(product(layout.padded(sizes)), {});
  const auto fits = [&](const Index& side) { return side.value() <= texture_limit(layout, caps); };
  return std::in_range<std::int32_t>(elements) &&
         elements * static_cast<int64_t>(item_size(stored)) <= caps.allocation_bytes &&
         (!layout.is_texture() || std::ranges::all_of(layout.extents(sizes), fits));
}

Region region_for(const Layout& layout, DType stored, const Shape& sizes,
                  std::span<const Range> symbols, const Capabilities& caps) {
  const auto bound = [&](const Index& size) { return bound_of(size, symbols); };
  const int64_t elements = bound(product(layout.padded(sizes)));
  if (elements > std::numeric_limits<std::int32_t>::max())
    no_room<UnsupportedError>("a tensor has {} elements, and the limit is 2^31 - 1", elements);
  const int64_t bytes = elements * static_cast<int64_t>(item_size(stored));
  if (bytes > caps.allocation_bytes) {
    no_room<UnsupportedError>("a tensor takes {} bytes, and this device allocates at most {}",
                              bytes, caps.allocation_bytes);
  }
  // Shaders load 16 bytes at a time where they can, even at the end of a tensor.
  Region region{round_up(bytes, 16)};
  if (!layout.is_texture()) return region;
  region.kind = layout.kind;
  region.texel = layout.format;
  std::ranges::transform(layout.extents(sizes), region.extents.begin(), bound);
  const int limit = texture_limit(layout, caps);
  if (std::ranges::max(region.extents) > limit) {
    unsupported("a texture would be {} texels, and this device takes at most {} along each side",
                fmt::join(std::span(region.extents).first(layout.dimensions()), " x "), limit);
  }
  return region;
}

}  // namespace pumice::ir
