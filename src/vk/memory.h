#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace pumice::gpu {

struct Core;

enum class Heap : std::uint8_t { Device, Upload, Download };

/// A buffer or an image. Commands keep the ones they use alive, so memory is never freed or used
/// again before the GPU is done with it.
struct Resource;
using ResourcePtr = std::shared_ptr<Resource>;

std::int64_t size_of(const Resource& resource);

/// Copies to an Upload buffer, or from a Download buffer. The memory need not be coherent.
void write(Resource& buffer, std::int64_t offset, const std::byte* data, std::int64_t bytes);
void read(const Resource& buffer, std::int64_t offset, std::byte* data, std::int64_t bytes);

/// The address through which shaders reach a buffer, on devices that have such addresses.
std::uint64_t address_of(const Resource& buffer);

class Memory {
 public:
  explicit Memory(Core& core);

  /// A buffer for long use, of the size asked for.
  ResourcePtr buffer(std::int64_t bytes);
  /// A buffer of at least that size, which goes back to a pool when its last user is done.
  ResourcePtr pooled(std::int64_t bytes, Heap heap);
  /// An RGBA image of 16- or 32-bit floats. It is 2-D unless `three_d`.
  ResourcePtr image(std::array<std::int64_t, 3> extents, bool three_d, bool half);

 private:
  struct Pool;
  Core& core_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace pumice::gpu
