#pragma once

#include <pumice/allocation.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/region.h"

namespace pumice::gpu {

struct Core;
class Budget;
class Pool;

/// Pinned memory is the host's, cached and coherent, so that its user needs no flush.
enum class Heap : std::uint8_t { Device, Upload, Download, Pinned };

/// A buffer or an image. Commands keep the ones they use alive, so memory is never freed before the
/// GPU is done with it.
struct Resource;
using ResourcePtr = std::shared_ptr<Resource>;

/// Memory that several resources lie in, each at its start.
struct Block;
using BlockPtr = std::shared_ptr<Block>;

const Region& region_of(const Resource& resource);
inline std::int64_t size_of(const Resource& resource) { return region_of(resource).bytes; }

/// What resources that may share bytes have in common.
std::uint64_t memory_key(const Resource& resource);
/// Whether it is a buffer of Pumice's own that shares its bytes with no other, nor with the
/// application.
bool is_own_buffer(const Resource& resource);

/// A number that no other resource of the process has, or has had.
std::uint64_t serial_of(const Resource& resource);

Heap heap_of(const Resource& resource);

/// Whether the host can reach it, as it can all staging memory and most on an integrated GPU.
bool is_mapped(const Resource& resource);
/// Null unless it is mapped.
std::byte* mapped(const Resource& buffer);
/// Whether it is mapped, and cached by the host.
bool is_quick_to_read(const Resource& resource);
/// Whether it is certain that no commands use it, queued or recorded.
bool is_idle(const Resource& resource);

/// Copies to or from a buffer that is mapped. The memory need not be coherent.
void write(Resource& buffer, std::int64_t offset, const std::byte* data, std::int64_t bytes);
void read(const Resource& buffer, std::int64_t offset, std::byte* data, std::int64_t bytes);

/// Whether its memory is neither lent by an application nor part of a shared block.
bool has_own_memory(const Resource& resource);

/// The address through which shaders reach a buffer, on devices that have such addresses.
std::uint64_t address_of(const Resource& buffer);

/// Threads may share it.
class Memory {
 public:
  /// When memory is short, `finish_work` is called so that commands let go of what they hold.
  Memory(Core& core, std::function<void()> finish_work);

  /// For long use, of the size asked for.
  ResourcePtr allocate(const Region& region, Heap heap = Heap::Device);
  /// At least that large. It goes back to a pool with its last pointer, and on the device it serves
  /// again at once: hold the pointer until all commands that use it are queued.
  ResourcePtr pooled(Region region, Heap heap = Heap::Device);
  ResourcePtr pooled(std::int64_t bytes, Heap heap) { return pooled(Region{bytes}, heap); }

  Requirements requirements(const Region& region) const;
  BlockPtr block(const Requirements& requirements);
  /// A buffer is made as large as the block. Throws if the block does not meet the requirements.
  ResourcePtr bound(Region region, const BlockPtr& block) const;

  /// Whether that many more bytes fit the budget, if need be after freeing what is cached.
  bool has_room(std::int64_t bytes);
  /// Such as "the GPU has 12 MB free of 4096 MB".
  std::string describe_room() const;

  MemoryStats stats() const;
  /// Frees what the pool has.
  void trim();
  /// Gives the driver the blocks that the allocator keeps empty.
  void free_empty_blocks() const;
  /// Lets the pool keep enough for work that repeats, such as a training step, to find it all
  /// there.
  void keep_for_repeats();

  /// The device memory that is out of the pool, in bytes.
  struct Lent {
    std::int64_t now = 0;
    std::int64_t peak = 0;
  };
  Lent lent(bool resets_peak);
  Budget& budget() const;

 private:
  template <typename Make>
  auto with_relief(const Make& make);

  Core& core_;
  std::function<void()> finish_work_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace pumice::gpu
