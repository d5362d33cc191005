#include "vk/memory.h"

#include <bit>

#include "base/math.h"
#include "vk/objects.h"

namespace pumice::gpu {
namespace {

/// What the pool keeps for later, beyond which it frees.
constexpr int64_t kMostIdleBytes = 256 << 20;

/// Sizes are rounded up by at most an eighth, so that similar requests share buffers.
int64_t size_class(int64_t bytes) {
  constexpr int64_t kSmallest = 256;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8);
  return round_up(std::max<int64_t>(bytes, 1), std::max(step, kSmallest));
}

[[noreturn]] void out_of_memory(const Core& core, int64_t bytes, VkResult result) {
  fail("cannot allocate {} bytes on {}, which has {} in all: {}", bytes,
       core.survey.properties.deviceName.data(), core.survey.memory_bytes,
       vk::to_string(static_cast<vk::Result>(result)));
}

std::unique_ptr<Resource> create_buffer(Core& core, int64_t bytes, Heap heap) {
  if (bytes > core.survey.caps.allocation_bytes)
    out_of_memory(core, bytes, VK_ERROR_OUT_OF_DEVICE_MEMORY);
  using Usage = vk::BufferUsageFlagBits;
  vk::BufferCreateInfo info{
      .size = static_cast<vk::DeviceSize>(bytes),
      .usage = Usage::eTransferSrc | Usage::eTransferDst | Usage::eStorageBuffer};
  if (core.survey.caps.buffer_address) info.usage |= Usage::eShaderDeviceAddress;
  VmaAllocationCreateInfo where{.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
  if (heap != Heap::Device) {
    // Host-visible video memory is slow without resizable BAR, so staging stays on the host.
    where.usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST;
    where.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT |
                  (heap == Heap::Upload ? VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT
                                        : VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT);
  }
  auto resource = std::make_unique<Resource>(core);
  resource->bytes = bytes;
  const VkResult result = vmaCreateBuffer(core.allocator, info, &where, &resource->buffer,
                                          &resource->allocation, nullptr);
  if (result != VK_SUCCESS) out_of_memory(core, bytes, result);
  return resource;
}

}  // namespace

Resource::~Resource() {
  view.clear();
  if (buffer != nullptr) vmaDestroyBuffer(core.allocator, buffer, allocation);
  if (image != nullptr) vmaDestroyImage(core.allocator, image, allocation);
}

int64_t size_of(const Resource& resource) { return resource.bytes; }

void write(Resource& buffer, int64_t offset, const std::byte* data, int64_t bytes) {
  if (vmaCopyMemoryToAllocation(buffer.core.allocator, data, buffer.allocation, offset, bytes) !=
      VK_SUCCESS) {
    fail("cannot write to staging memory");
  }
}

void read(const Resource& buffer, int64_t offset, std::byte* data, int64_t bytes) {
  if (vmaCopyAllocationToMemory(buffer.core.allocator, buffer.allocation, offset, data, bytes) !=
      VK_SUCCESS) {
    fail("cannot read staging memory");
  }
}

std::uint64_t address_of(const Resource& buffer) {
  return buffer.core.device.getBufferAddress({.buffer = buffer.buffer});
}

struct Memory::Pool {
  using Key = std::pair<Heap, int64_t>;
  std::mutex mutex;
  std::multimap<Key, std::unique_ptr<Resource>> idle;
  int64_t idle_bytes = 0;

  std::unique_ptr<Resource> take(const Key& key) {
    const std::scoped_lock lock(mutex);
    auto node = idle.extract(key);
    if (node.empty()) return nullptr;
    idle_bytes -= key.second;
    return std::move(node.mapped());
  }

  void give(const Key& key, std::unique_ptr<Resource> resource) {
    if (idle_bytes_with(key.second) > kMostIdleBytes) clear();
    const std::scoped_lock lock(mutex);
    idle_bytes += key.second;
    idle.emplace(key, std::move(resource));
  }

  int64_t idle_bytes_with(int64_t more) {
    const std::scoped_lock lock(mutex);
    return idle_bytes + more;
  }

  void clear() {
    const std::scoped_lock lock(mutex);
    idle.clear();
    idle_bytes = 0;
  }

  /// If memory is short, tries once more without what is idle here.
  std::unique_ptr<Resource> create(Core& core, int64_t bytes, Heap heap) {
    try {
      return create_buffer(core, bytes, heap);
    } catch (const Error&) {
      clear();
      return create_buffer(core, bytes, heap);
    }
  }
};

Memory::Memory(Core& core) : core_(core), pool_(std::make_shared<Pool>()) {}

ResourcePtr Memory::buffer(int64_t bytes) { return pool_->create(core_, bytes, Heap::Device); }

ResourcePtr Memory::pooled(int64_t bytes, Heap heap) {
  const Pool::Key key{
      heap, std::max(bytes, std::min(size_class(bytes), core_.survey.caps.allocation_bytes))};
  auto resource = pool_->take(key);
  if (!resource) resource = pool_->create(core_, key.second, heap);
  return {resource.release(), [pool = pool_, key](Resource* used) {
            pool->give(key, std::unique_ptr<Resource>(used));
          }};
}

ResourcePtr Memory::image(std::array<int64_t, 3> extents, bool three_d, bool half) {
  const auto side = [&](int i) { return static_cast<std::uint32_t>(extents.at(i)); };
  const vk::ImageCreateInfo info{
      .imageType = three_d ? vk::ImageType::e3D : vk::ImageType::e2D,
      .format = half ? vk::Format::eR16G16B16A16Sfloat : vk::Format::eR32G32B32A32Sfloat,
      .extent = {side(0), side(1), side(2)},
      .mipLevels = 1,
      .arrayLayers = 1,
      .usage = vk::ImageUsageFlagBits::eStorage | vk::ImageUsageFlagBits::eSampled};
  const VmaAllocationCreateInfo where{.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE};
  auto resource = std::make_shared<Resource>(core_);
  resource->bytes = extents[0] * extents[1] * extents[2] * (half ? 8 : 16);
  const VkResult result = vmaCreateImage(core_.allocator, info, &where, &resource->image,
                                         &resource->allocation, nullptr);
  if (result != VK_SUCCESS) out_of_memory(core_, resource->bytes, result);
  resource->view = vulkan_call("create an image view", [&] {
    return core_.device.createImageView(
        {.image = resource->image,
         .viewType = three_d ? vk::ImageViewType::e3D : vk::ImageViewType::e2D,
         .format = info.format,
         .subresourceRange = kWholeImage});
  });
  return resource;
}

}  // namespace pumice::gpu
