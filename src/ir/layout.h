#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/capabilities.h"
#include "base/region.h"
#include "ir/index.h"

namespace pumice::ir {

/// Where the elements of a tensor lie. Operators never see this; only loads and stores do.
struct Layout {
  Backing kind = Backing::Buffer;
  /// The axes from outermost to innermost. A texture packs the innermost into its texels.
  std::vector<int> order;
  /// For a texture, by axis: 0, 1 or 2 if it runs along x, y or z.
  std::vector<int> directions;
  Texel format = Texel::Float32;
  /// For a part that lies in the buffer of a whole, the address in terms of its own axes.
  std::optional<Index> placed = {};

  static Layout row_major(int rank);

  /// This order in a texture, if tensors up to `largest` fit one on the device.
  std::optional<Layout> as_texture(const std::vector<int64_t>& largest, Texel texel,
                                   const Capabilities& caps) const;

  bool is_texture() const { return kind != Backing::Buffer; }
  /// Of a texture.
  int dimensions() const { return kind == Backing::Texture2D ? 2 : 3; }
  int per_texel() const { return format == Texel::Pairs ? 2 : 4; }

  /// The position of an element in a buffer, in elements.
  Index address(const Shape& sizes, const Coords& coords) const;

  struct Spot {
    std::array<Index, 3> position;
    Index component;
  };
  Spot spot(const Shape& sizes, const Coords& coords) const;
  std::array<Index, 3> extents(const Shape& sizes) const;

  /// The sizes with the padding that the storage adds.
  Shape padded(Shape sizes) const;

  /// The coordinates of the element that comes `position`-th in storage order, padding included.
  Coords coords_at(const Shape& sizes, const Index& position) const;
};

/// The memory for a tensor whose symbols lie within `symbols`. Throws if the device has none such.
Region region_for(const Layout& layout, DType stored, const Shape& sizes,
                  std::span<const Range> symbols, const Capabilities& caps);

/// Whether that succeeds for a static shape.
bool can_hold(const Layout& layout, DType stored, const Shape& sizes, const Capabilities& caps);

/// values[axes[0]], values[axes[1]], ...
Coords pick(const Coords& values, const std::vector<int>& axes);

/// Writes the row-major coordinates of `flat` within the given axes into `coords`.
void spread(const Index& flat, const Shape& sizes, const std::vector<int>& axes, Coords& coords);

}  // namespace pumice::ir
