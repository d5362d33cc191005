// The Vulkan side of the types that other folders see only by name.
#pragma once

#include <atomic>
#include <optional>

#include "base/shader_source.h"
#include "vk/clock.h"
#include "vk/core.h"
#include "vk/fork.h"
#include "vk/memory.h"

namespace pumice::gpu {

struct Block {
  explicit Block(Core& owner) : core(owner) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  Core& core;
  VmaAllocation allocation = nullptr;
  std::int64_t bytes = 0;  ///< taken from the budget
  /// The resource that was used last. The stream's lock guards it.
  std::weak_ptr<Resource> occupant;
};

/// The terms on which an application lends its buffer or image.
struct Loan {
  vk::ImageLayout entry = vk::ImageLayout::eUndefined;
  vk::ImageLayout exit = vk::ImageLayout::eUndefined;
  bool sampled = true;
  bool storage = true;
};

struct Resource : std::enable_shared_from_this<Resource> {
  Resource(Core& owner, const Region& shape);
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  ~Resource();

  Core& core;
  Region region;
  std::uint64_t serial = 0;
  Heap heap = Heap::Device;
  std::int64_t budgeted = 0;  ///< what it has taken from the budget
  // It has one of these three.
  VmaAllocation allocation = nullptr;
  BlockPtr block;
  std::optional<Loan> loan;

  VkBuffer buffer = VK_NULL_HANDLE;
  VkImage image = VK_NULL_HANDLE;
  vk::raii::ImageView view{nullptr};
  /// Whether an image has been given the general layout. The stream's lock guards it.
  bool laid_out = false;
  /// Whether the application has been given its handle, and so may use it between hand-backs.
  std::atomic<bool> exposed = false;

  // The stream's lock guards these two.
  std::uint64_t written = 0;  ///< the ticket of the last work that writes to it
  bool shown_to_host = true;  ///< that submission ends with a barrier for the host
};

/// `alone` gives it a device allocation of its own.
ResourcePtr create_resource(Core& core, const Region& region, Heap heap, bool alone = false);
/// A buffer or image that is yet to be bound.
ResourcePtr create_unbound(Core& core, const Region& region);
Requirements requirements_of(const Resource& resource);
BlockPtr create_block(Core& core, const Requirements& requirements);
void bind(Resource& resource, const BlockPtr& block);

vk::Format format_of(Texel texel);
VkBufferUsageFlags buffer_usage(const Core& core);
VkImageUsageFlags image_usage(const Core& core);
void create_view(Resource& image, vk::Format format);

struct Pipeline {
  Pipeline() = default;
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  std::vector<Descriptor> descriptors;
  ShaderStats stats;
  vk::raii::Sampler sampler{nullptr};  ///< if it has images with samplers
  vk::raii::DescriptorSetLayout set_layout{nullptr};
  vk::raii::PipelineLayout layout{nullptr};
  vk::raii::Pipeline handle{nullptr};
};

inline vk::DescriptorType descriptor_type(Descriptor descriptor) {
  using enum vk::DescriptorType;
  constexpr std::array kTypes = {eStorageBuffer, eSampledImage, eStorageImage, eUniformBuffer,
                                 eCombinedImageSampler};
  return kTypes.at(static_cast<std::size_t>(descriptor));
}

inline constexpr vk::ImageSubresourceRange kWholeImage{vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1};

struct Timestamp::Pool {
  const Core& core;
  vk::raii::QueryPool queries;
};

}  // namespace pumice::gpu
