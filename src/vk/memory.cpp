#include "vk/memory.h"

#include <bit>

#include "base/math.h"
#include "vk/allocator.h"
#include "vk/objects.h"
#include "vk/pool.h"

namespace pumice::gpu {
namespace {

/// The most bytes that a buffer gets for a tensor to grow into.
constexpr int64_t kMostSpared = 8 << 20;

/// Sizes are rounded up a little, so that similar requests share buffers.
int64_t size_class(int64_t bytes) {
  constexpr int64_t kSmallest = 256;
  constexpr int64_t kLarge = 1 << 20;
  const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  return round_up(std::max<int64_t>(bytes, 1),
                  std::max(whole / (bytes < kLarge ? 8 : 64), kSmallest));
}

/// What the pool keeps for later, beyond which it frees.
int64_t idle_limit(const Core& core) {
  return std::max<int64_t>(256 << 20, static_cast<int64_t>(core.survey.memory_bytes / 16));
}

}  // namespace

Memory::Memory(Core& core, std::function<void()> finish_work)
    : core_(core),
      finish_work_(std::move(finish_work)),
      pool_(std::make_shared<Pool>(idle_limit(core))) {}

template <typename Make>
auto Memory::with_relief(const Make& make) {
  try {
    return make();
  } catch (const Error&) {
    finish_work_();
    trim();
    std::ignore = core_.budget.room();  // Others may have freed memory too.
    return make();
  }
}

ResourcePtr Memory::allocate(const Region& region, Heap heap) {
  refuse_bad_fork();
  // Large weights and arenas would leave much of a shared block unused. But drivers round an
  // allocation up to whole pages, and need not allow more than 4096 of them.
  constexpr int64_t kPage = 2 << 20;
  std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> heaps{};
  vmaGetHeapBudgets(core_.allocator, heaps.data());
  std::uint32_t allocations = 0;
  for (const VmaBudget& heap : heaps) allocations += heap.statistics.blockCount;
  const bool alone = !region.is_image() && region.bytes >= 2 * kPage && allocations < 2048 &&
                     round_up(region.bytes, kPage) - region.bytes <= region.bytes / 8;
  return with_relief([&] { return create_resource(core_, region, heap, alone); });
}

ResourcePtr Memory::pooled(Region region, Heap heap) {
  refuse_bad_fork();
  if (!region.is_image() && region.bytes < core_.survey.caps.allocation_bytes)
    region.bytes = std::min(size_class(region.bytes), core_.survey.caps.allocation_bytes);
  ResourcePtr owner = pool_->take(region, heap);
  if (!owner) {
    if (!region.is_image() && region.bytes < kMostSpared * 10 && pool_->is_outgrown(region, heap))
      region.bytes = size_class(region.bytes + region.bytes / 10);
    owner = with_relief([&] { return create_resource(core_, region, heap); });
    pool_->count_new(*owner);
  }
  Resource* const resource = owner.get();
  return {resource, [pool = pool_, owner = std::move(owner)](Resource*) mutable {
            owner->exposed.store(false, std::memory_order_relaxed);
            if (!is_in_bad_fork()) pool->give(std::move(owner));
          }};
}

Requirements Memory::requirements(const Region& region) const {
  return requirements_of(*create_unbound(core_, region));
}

BlockPtr Memory::block(const Requirements& requirements) {
  return with_relief([&] { return create_block(core_, requirements); });
}

ResourcePtr Memory::bound(Region region, const BlockPtr& block) const {
  const Requirements least = requirements(region);
  if (!region.is_image() && least.bytes <= block->bytes) {
    const Region whole{block->bytes / least.alignment * least.alignment};
    if (whole.bytes > region.bytes && requirements(whole).bytes <= block->bytes) region = whole;
  }
  ResourcePtr resource = create_unbound(core_, region);
  bind(*resource, block);
  return resource;
}

bool Memory::has_room(int64_t bytes) {
  if (bytes <= core_.budget.room()) return true;
  finish_work_();
  trim();
  return bytes <= core_.budget.room();
}

std::string Memory::describe_room() const { return core_.budget.describe_room(); }

MemoryStats Memory::stats() const {
  std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> heaps{};
  vmaGetHeapBudgets(core_.allocator, heaps.data());
  MemoryStats stats;
  for (const VmaBudget& heap : heaps) {
    stats.used += static_cast<int64_t>(heap.statistics.allocationBytes);
    stats.reserved += static_cast<int64_t>(heap.statistics.blockBytes);
    stats.allocations += heap.statistics.allocationCount;
    stats.blocks += heap.statistics.blockCount;
  }
  pool_->for_each_idle([&](const Resource& resource) {
    VmaAllocationInfo info;
    vmaGetAllocationInfo(core_.allocator, resource.allocation, &info);
    stats.cached += static_cast<int64_t>(info.size);
  });
  stats.used -= stats.cached;
  stats.allocations_made = core_.allocations_made;
  stats.free = core_.budget.room();
  return stats;
}

Budget& Memory::budget() const { return core_.budget; }

void Memory::trim() { pool_->clear(); }

void Memory::free_empty_blocks() const { gpu::free_empty_blocks(core_.allocator); }

void Memory::keep_for_repeats() { pool_->keep_for_repeats(); }

Memory::Lent Memory::lent(bool resets_peak) { return pool_->lent(resets_peak); }

}  // namespace pumice::gpu
