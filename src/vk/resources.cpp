// Making buffers, images and the memory behind them.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "vk/objects.h"

namespace pumice::gpu {
namespace {

[[noreturn]] void out_of_memory(const Core& core, int64_t bytes, VkResult result) {
  no_room("cannot allocate {} bytes: {} ({})", bytes, core.budget.describe_room(),
          vk::to_string(static_cast<vk::Result>(result)));
}

/// Returns `bytes`.
int64_t take_from_budget(Core& core, int64_t bytes) {
  // The allocator's own figures can be old, and this is quick beside so large an allocation.
  constexpr int64_t kLarge = 32 << 20;
  if ((bytes >= kLarge && bytes > core.budget.room()) || !core.budget.take(bytes))
    no_room("cannot allocate {} bytes: {}", bytes, core.budget.describe_room());
  return bytes;
}

void check_size(const Core& core, int64_t bytes) {
  if (bytes > core.survey.caps.allocation_bytes) {
    no_room("cannot allocate {} bytes on {}, which allocates at most {} at a time", bytes,
            core.survey.properties.deviceName.data(), core.survey.caps.allocation_bytes);
  }
}

vk::BufferCreateInfo buffer_info(const Core& core, const Region& region) {
  vk::BufferCreateInfo info{.size = static_cast<vk::DeviceSize>(region.bytes),
                            .usage = vk::BufferUsageFlags(buffer_usage(core))};
  if (core.families[0] != core.families[1]) {
    info.sharingMode = vk::SharingMode::eConcurrent;
    info.queueFamilyIndexCount = 2;
    info.pQueueFamilyIndices = core.families.data();
  }
  return info;
}

vk::ImageCreateInfo image_info(const Core& core, const Region& region) {
  const auto side = [&](int i) { return static_cast<std::uint32_t>(region.extents.at(i)); };
  return {.imageType = region.kind == Backing::Texture3D ? vk::ImageType::e3D : vk::ImageType::e2D,
          .format = format_of(region.texel),
          .extent = {side(0), side(1), side(2)},
          .mipLevels = 1,
          .arrayLayers = 1,
          .usage = vk::ImageUsageFlags(image_usage(core))};
}

/// A card's tensors never go to the host's memory, where they would be many times slower.
VmaAllocationCreateInfo device_memory(const Core& core, bool mapped) {
  VmaAllocationCreateInfo where{.preferredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  if (core.survey.tells_budget) where.flags |= VMA_ALLOCATION_CREATE_WITHIN_BUDGET_BIT;
  if (core.survey.properties.deviceType == vk::PhysicalDeviceType::eDiscreteGpu)
    where.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  if (mapped) {
    where.flags |= VMA_ALLOCATION_CREATE_MAPPED_BIT;
    where.preferredFlags |= VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
  }
  return where;
}

VmaAllocationCreateInfo staging_memory(Heap heap) {
  // Host-visible video memory is slow without resizable BAR, so staging stays on the host.
  const VmaAllocationCreateFlags access =
      heap == Heap::Upload ? VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT
                           : VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT;
  return {.flags = access | VMA_ALLOCATION_CREATE_MAPPED_BIT,
          .usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST,
          .requiredFlags = heap == Heap::Pinned
                               ? VkMemoryPropertyFlags{VK_MEMORY_PROPERTY_HOST_COHERENT_BIT}
                               : 0U};
}

}  // namespace

// An application that has lent its device may also draw from tensors, and copy images.
VkBufferUsageFlags buffer_usage(const Core& core) {
  using enum vk::BufferUsageFlagBits;
  vk::BufferUsageFlags usage = eTransferSrc | eTransferDst | eStorageBuffer | eUniformBuffer;
  if (core.survey.caps.buffer_address) usage |= eShaderDeviceAddress;
  if (core.adopted) usage |= eVertexBuffer | eIndexBuffer | eIndirectBuffer;
  return static_cast<VkBufferUsageFlags>(usage);
}

VkImageUsageFlags image_usage(const Core& core) {
  using enum vk::ImageUsageFlagBits;
  vk::ImageUsageFlags usage = eStorage | eSampled;
  if (core.adopted) usage |= eTransferSrc | eTransferDst;
  return static_cast<VkImageUsageFlags>(usage);
}

// VMA's own copies count their mappings without a lock, and threads share status words.
std::byte* mapped(const Resource& buffer) {
  refuse_bad_fork();
  VmaAllocationInfo info;
  vmaGetAllocationInfo(buffer.core.allocator, buffer.allocation, &info);
  return static_cast<std::byte*>(info.pMappedData);
}

Resource::Resource(Core& owner, const Region& shape) : core(owner), region(shape) {
  static std::atomic<std::uint64_t> made = 0;
  serial = ++made;
}

std::uint64_t serial_of(const Resource& resource) { return resource.serial; }

vk::Format format_of(Texel texel) {
  using enum vk::Format;
  // In the order of Texel.
  constexpr std::array kFormats = {eR32G32B32A32Sfloat, eR16G16B16A16Sfloat, eR32G32B32A32Sint,
                                   eR16G16B16A16Sint,   eR8G8B8A8Sint,       eR16G16B16A16Uint,
                                   eR8G8B8A8Uint,       eR32G32B32A32Uint,   eR8G8B8A8Unorm};
  return kFormats.at(static_cast<std::size_t>(texel));
}

Block::~Block() {
  if (is_in_bad_fork()) return;
  vmaFreeMemory(core.allocator, allocation);
  core.budget.give_back(bytes);
}

Resource::~Resource() {
  if (is_in_bad_fork()) {
    view.release();
    return;
  }
  view.clear();
  if (loan) return;
  core.budget.give_back(budgeted);
  if (buffer != VK_NULL_HANDLE) vmaDestroyBuffer(core.allocator, buffer, allocation);
  if (image != VK_NULL_HANDLE) vmaDestroyImage(core.allocator, image, allocation);
}

void create_view(Resource& image, vk::Format format) {
  const bool deep = image.region.kind == Backing::Texture3D;
  image.view = vulkan_call("create an image view", [&] {
    return image.core.device.createImageView(
        {.image = vk::Image(image.image),
         .viewType = deep ? vk::ImageViewType::e3D : vk::ImageViewType::e2D,
         .format = format,
         .subresourceRange = kWholeImage});
  });
}

ResourcePtr create_resource(Core& core, const Region& region, Heap heap, bool alone) {
  check_size(core, region.bytes);
  auto made = std::make_shared<Resource>(core, region);
  made->heap = heap;
  if (heap == Heap::Device) made->budgeted = take_from_budget(core, region.bytes);
  // Scripts read single elements of small tensors. Nearly every card has a window for the host.
  constexpr int64_t kSmall = 16 << 10;
  const bool maps =
      !region.is_image() && (core.survey.caps.unified_memory || region.bytes <= kSmall);
  VmaAllocationCreateInfo where =
      heap == Heap::Device ? device_memory(core, maps) : staging_memory(heap);
  if (alone) where.flags |= VMA_ALLOCATION_CREATE_DEDICATED_MEMORY_BIT;
  VkResult result = VK_SUCCESS;
  if (region.is_image()) {
    const VkImageCreateInfo info = image_info(core, region);
    result =
        vmaCreateImage(core.allocator, &info, &where, &made->image, &made->allocation, nullptr);
  } else {
    const VkBufferCreateInfo info = buffer_info(core, region);
    result =
        vmaCreateBuffer(core.allocator, &info, &where, &made->buffer, &made->allocation, nullptr);
  }
  if (result != VK_SUCCESS) out_of_memory(core, region.bytes, result);
  ++core.allocations_made;
  if (region.is_image()) create_view(*made, format_of(region.texel));
  return made;
}

ResourcePtr create_unbound(Core& core, const Region& region) {
  check_size(core, region.bytes);
  auto made = std::make_shared<Resource>(core, region);
  vulkan_call("create a buffer or image", [&] {
    if (region.is_image()) {
      made->image =
          static_cast<VkImage>(core.device.createImage(image_info(core, region)).release());
    } else {
      made->buffer =
          static_cast<VkBuffer>(core.device.createBuffer(buffer_info(core, region)).release());
    }
  });
  return made;
}

Requirements requirements_of(const Resource& resource) {
  const vk::raii::Device& device = resource.core.device;
  const vk::MemoryRequirements needs =
      (resource.region.is_image()
           ? device.getImageMemoryRequirements2({.image = vk::Image(resource.image)})
           : device.getBufferMemoryRequirements2({.buffer = vk::Buffer(resource.buffer)}))
          .memoryRequirements;
  return {static_cast<int64_t>(needs.size), static_cast<int64_t>(needs.alignment),
          needs.memoryTypeBits};
}

BlockPtr create_block(Core& core, const Requirements& requirements) {
  const auto alignment = static_cast<vk::DeviceSize>(requirements.alignment);
  if (requirements.bytes <= 0) fail("an allocation cannot have {} bytes", requirements.bytes);
  if (requirements.alignment <= 0 || !std::has_single_bit(alignment))
    fail("the alignment {} is no power of two", requirements.alignment);
  if (requirements.memory_types == 0) fail("no type of memory meets all the requirements");
  check_size(core, std::max(requirements.bytes, requirements.alignment));
  auto block = std::make_shared<Block>(core);
  block->bytes = take_from_budget(core, requirements.bytes);
  const VkMemoryRequirements needs{static_cast<vk::DeviceSize>(block->bytes), alignment,
                                   requirements.memory_types};
  VmaAllocationCreateInfo where = device_memory(core, false);
  where.flags |= VMA_ALLOCATION_CREATE_CAN_ALIAS_BIT;
  const VkResult result =
      vmaAllocateMemory(core.allocator, &needs, &where, &block->allocation, nullptr);
  if (result != VK_SUCCESS) out_of_memory(core, block->bytes, result);
  ++core.allocations_made;
  return block;
}

void bind(Resource& resource, const BlockPtr& block) {
  VmaAllocator allocator = resource.core.allocator;
  const Requirements needs = requirements_of(resource);
  VmaAllocationInfo has;
  vmaGetAllocationInfo(allocator, block->allocation, &has);
  if (needs.bytes > block->bytes)
    fail("the tensor needs {} bytes, but the allocation has {}", needs.bytes, block->bytes);
  if (has.offset % static_cast<vk::DeviceSize>(needs.alignment) != 0)
    fail("the allocation is not aligned to {} bytes, as the tensor needs", needs.alignment);
  if ((needs.memory_types >> has.memoryType & 1U) == 0)
    fail("the tensor cannot lie in the allocation's memory type, {}", has.memoryType);
  const bool image = resource.region.is_image();
  const VkResult result = image
                              ? vmaBindImageMemory(allocator, block->allocation, resource.image)
                              : vmaBindBufferMemory(allocator, block->allocation, resource.buffer);
  if (result != VK_SUCCESS) out_of_memory(resource.core, needs.bytes, result);
  resource.block = block;
  if (image) create_view(resource, format_of(resource.region.texel));
}

const Region& region_of(const Resource& resource) { return resource.region; }

std::uint64_t memory_key(const Resource& resource) {
  if (resource.block) return reinterpret_cast<std::uintptr_t>(resource.block.get());
  if (!resource.loan) return reinterpret_cast<std::uintptr_t>(&resource);
  return resource.region.is_image() ? std::bit_cast<std::uint64_t>(resource.image)
                                    : std::bit_cast<std::uint64_t>(resource.buffer);
}

bool is_own_buffer(const Resource& resource) {
  return resource.allocation != nullptr && !resource.region.is_image() &&
         !resource.exposed.load(std::memory_order_relaxed);
}

bool has_own_memory(const Resource& resource) { return resource.allocation != nullptr; }

Heap heap_of(const Resource& resource) { return resource.heap; }

bool is_mapped(const Resource& resource) {
  return is_own_buffer(resource) && mapped(resource) != nullptr;
}

bool is_quick_to_read(const Resource& resource) {
  if (!is_mapped(resource)) return false;
  VkMemoryPropertyFlags flags = 0;
  vmaGetAllocationMemoryProperties(resource.core.allocator, resource.allocation, &flags);
  return (flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
}

bool is_idle(const Resource& resource) {
  // Commands own what they use.
  if (resource.heap != Heap::Device || resource.weak_from_this().use_count() > 1) return false;
  std::atomic_thread_fence(std::memory_order_acquire);
  return true;
}

void write(Resource& buffer, int64_t offset, const std::byte* data, int64_t bytes) {
  std::copy_n(data, bytes, mapped(buffer) + offset);
  if (vmaFlushAllocation(buffer.core.allocator, buffer.allocation, offset, bytes) != VK_SUCCESS)
    fail("cannot write to mapped memory");
}

void read(const Resource& buffer, int64_t offset, std::byte* data, int64_t bytes) {
  const std::byte* const from = mapped(buffer) + offset;
  if (vmaInvalidateAllocation(buffer.core.allocator, buffer.allocation, offset, bytes) !=
      VK_SUCCESS)
    fail("cannot read mapped memory");
  std::copy_n(from, bytes, data);
}

std::uint64_t address_of(const Resource& buffer) {
  return buffer.core.device.getBufferAddress({.buffer = vk::Buffer(buffer.buffer)});
}

}  // namespace pumice::gpu
