// The Vulkan side of the types that other folders see only by name.
#pragma once

#include "base/shader_source.h"
#include "vk/core.h"
#include "vk/memory.h"

namespace pumice::gpu {

struct Resource {
  explicit Resource(Core& owner) : core(owner) {}
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  ~Resource();

  Core& core;
  VmaAllocation allocation = nullptr;
  VkBuffer buffer = nullptr;
  VkImage image = nullptr;
  vk::raii::ImageView view{nullptr};
  std::int64_t bytes = 0;
};

struct Pipeline {
  std::vector<Descriptor> descriptors;
  vk::raii::DescriptorSetLayout set_layout{nullptr};
  vk::raii::PipelineLayout layout{nullptr};
  vk::raii::Pipeline handle{nullptr};
};

inline vk::DescriptorType descriptor_type(Descriptor descriptor) {
  if (descriptor == Descriptor::Buffer) return vk::DescriptorType::eStorageBuffer;
  return descriptor == Descriptor::SampledImage ? vk::DescriptorType::eSampledImage
                                                : vk::DescriptorType::eStorageImage;
}

inline constexpr vk::ImageSubresourceRange kWholeImage{vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1};

}  // namespace pumice::gpu
