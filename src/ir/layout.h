#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/capabilities.h"
#include "ir/index.h"

namespace pumice::ir {

/// Where the elements of a tensor lie. Operators never see this; only loads and stores do.
struct Layout {
  enum class Kind : std::uint8_t { Buffer, Texture2D, Texture3D };
  static constexpr int kTexel = 4;

  Kind kind = Kind::Buffer;
  /// The axes from outermost to innermost. A texture packs the innermost into its texels.
  std::vector<int> order;
  /// For a texture, by axis: 0, 1 or 2 if it runs along x, y or z.
  std::vector<int> directions;

  static Layout row_major(int rank);

  /// This order in a texture, if tensors up to `largest` fit one on the device.
  std::optional<Layout> as_texture(const std::vector<int64_t>& largest,
                                   const Capabilities& caps) const;

  bool is_texture() const { return kind != Kind::Buffer; }

  /// The position of an element in a buffer, in elements.
  Index address(const Shape& sizes, const Coords& coords) const;

  struct Texel {
    std::array<Index, 3> position;
    Index component;
  };
  Texel texel(const Shape& sizes, const Coords& coords) const;
  std::array<Index, 3> extents(const Shape& sizes) const;

  /// The sizes with the padding that the storage adds.
  Shape padded(Shape sizes) const;

  /// The coordinates of the element that comes `position`-th in storage order, padding included.
  Coords coords_at(const Shape& sizes, const Index& position) const;
};

/// values[axes[0]], values[axes[1]], ...
Coords pick(const Coords& values, const std::vector<int>& axes);

/// Writes the row-major coordinates of `flat` within the given axes into `coords`.
void spread(const Index& flat, const Shape& sizes, const std::vector<int>& axes, Coords& coords);

}  // namespace pumice::ir
