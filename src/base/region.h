// The shape of one Vulkan buffer or image, without Vulkan.
#pragma once

#include <pumice/dtype.h>
#include <pumice/layout.h>

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

namespace pumice {

/// The RGBA formats. Every device can sample these and store to them.
enum class Texel : std::uint8_t {
  Float32,
  Float16,
  Int32,
  Int16,
  Int8,
  UInt16,
  UInt8,
  Pairs,   ///< two elements of 8 bytes, as four unsigned words
  UNorm8,  ///< floats from 0 to 1; only an application's images have it
};

struct TexelRow {
  std::string_view qualifier;  ///< of an image in GLSL
  std::string_view prefix;     ///< of its vector and image types
};

constexpr TexelRow row_of(Texel texel) {
  constexpr std::array<TexelRow, 9> kRows = {{{"rgba32f", ""},
                                              {"rgba16f", ""},
                                              {"rgba32i", "i"},
                                              {"rgba16i", "i"},
                                              {"rgba8i", "i"},
                                              {"rgba16ui", "u"},
                                              {"rgba8ui", "u"},
                                              {"rgba32ui", "u"},
                                              {"rgba8", ""}}};
  return kRows.at(static_cast<std::size_t>(texel));
}

/// Whether a user's tensor of this type may be other than a row-major buffer.
constexpr bool has_layouts(DType dtype) { return dtype <= DType::Float64; }

constexpr Texel texel_for(DType dtype) {
  using enum Texel;
  // In the order of DType.
  constexpr std::array kTexels = {UInt8,   UInt8,  Int8,    Int16, Int32,  Pairs,
                                  Float16, UInt16, Float32, Pairs, UInt16, Int32,
                                  UInt8,   UInt8,  Int32,   Pairs, Pairs};
  return kTexels.at(static_cast<std::size_t>(dtype));
}

struct Region {
  std::int64_t bytes = 0;
  Backing kind = Backing::Buffer;
  Texel texel = Texel::Float32;
  std::array<std::int64_t, 3> extents{};

  bool is_image() const { return kind != Backing::Buffer; }
  auto operator<=>(const Region&) const = default;
};

/// Bytes within a buffer of a list of regions, or the whole of an image.
struct Place {
  int region = -1;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  std::int64_t end() const { return offset + bytes; }
  bool overlaps(const Place& other) const {
    return region == other.region && offset < other.end() && other.offset < end();
  }
};

}  // namespace pumice
