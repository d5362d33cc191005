#pragma once

#include <cstdint>

namespace pumice {

/// The kind of Vulkan object that holds a tensor.
enum class Backing : std::uint8_t { Buffer, Texture2D, Texture3D };

/// The axis whose elements adjoin in a buffer, or share a texel. Width is the last axis, height the
/// one before it, and channels the one before that. An axis that a tensor lacks has size 1.
enum class Packing : std::uint8_t { Width, Height, Channels };

/// The default is a plain row-major buffer. docs/cpp.md tells where each element lies.
struct Layout {
  Backing backing = Backing::Buffer;
  Packing packing = Packing::Width;

  bool operator==(const Layout&) const = default;
};

}  // namespace pumice
