// An application that has a Vulkan device of its own.
#pragma once

#include "vk/core.h"
// clang-format off: the header above must set Vulkan's up first.
#include <pumice/vulkan.h>
// clang-format on

#include "tensors.h"

namespace pumice::testing {

using Stage = vk::PipelineStageFlagBits;
using ImageLayout = vk::ImageLayout;

inline constexpr vk::ImageSubresourceRange kWhole{vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1};

/// It borrows Pumice's instance, so that validation messages fail the test.
class Application : public ::testing::Test {
 protected:
  Application() {
    const std::array priorities{1.0F, 1.0F};
    const auto family = survey_.physical.getQueueFamilyProperties().at(survey_.queue_family);
    const vk::DeviceQueueCreateInfo queues{.queueFamilyIndex = survey_.queue_family,
                                           .queueCount = std::min(family.queueCount, 2U),
                                           .pQueuePriorities = priorities.data()};
    const vk::PhysicalDeviceTimelineSemaphoreFeatures timelines{.timelineSemaphore = vk::True};
    const vk::PhysicalDeviceFeatures features{.shaderInt64 = survey_.caps.int64 ? 1U : 0U};
    const vk::DeviceCreateInfo info{.pNext = &timelines,
                                    .queueCreateInfoCount = 1,
                                    .pQueueCreateInfos = &queues,
                                    .pEnabledFeatures = &features};
    own_ = survey_.physical.createDevice(info);
    queue_ = own_.getQueue(survey_.queue_family, 0);
    pool_ = own_.createCommandPool({.queueFamilyIndex = survey_.queue_family});
    handles_ = {*gpu::Instance::get().handle,
                VK_API_VERSION_1_3,
                *survey_.physical,
                *own_,
                &static_cast<const VkDeviceCreateInfo&>(info),
                survey_.queue_family,
                *queue_,
                &queue_mutex_};
    if (queues.queueCount > 1) {
      handles_.transfer_queue = *own_.getQueue(survey_.queue_family, 1);
      handles_.transfer_queue_family = survey_.queue_family;
    }
    device_ = vulkan::adopt(handles_);
    handles_.created_with = nullptr;
  }

  void TearDown() override {
    device_.reset();
    own_.waitIdle();
    EXPECT_EQ(gpu::take_messages(), std::vector<std::string>{});
  }

  const Device& device() const { return *device_; }

  vk::DeviceMemory allocate(const vk::MemoryRequirements& needs, vk::MemoryPropertyFlags flags) {
    const auto types = survey_.physical.getMemoryProperties().memoryTypes;
    std::uint32_t type = 0;
    while ((needs.memoryTypeBits >> type & 1U) == 0 ||
           (types.at(type).propertyFlags & flags) != flags)
      ++type;
    return memory_.emplace_back(
        own_.allocateMemory({.allocationSize = needs.size, .memoryTypeIndex = type}));
  }

  template <typename T>
  std::pair<vk::Buffer, std::span<T>> host_buffer(std::size_t size) {
    using Usage = vk::BufferUsageFlagBits;
    using Flag = vk::MemoryPropertyFlagBits;
    const vk::raii::Buffer& buffer = buffers_.emplace_back(own_.createBuffer(
        {.size = size * sizeof(T),
         .usage = Usage::eStorageBuffer | Usage::eTransferSrc | Usage::eTransferDst}));
    buffer.bindMemory(
        allocate(buffer.getMemoryRequirements(), Flag::eHostVisible | Flag::eHostCoherent), 0);
    return {buffer, {static_cast<T*>(memory_.back().mapMemory(0, vk::WholeSize)), size}};
  }

  /// Of two pixels.
  vulkan::Image image(vk::Format format, vk::ImageUsageFlags usage) {
    usage |= vk::ImageUsageFlagBits::eTransferSrc | vk::ImageUsageFlagBits::eTransferDst;
    const vk::raii::Image& made =
        images_.emplace_back(own_.createImage({.imageType = vk::ImageType::e2D,
                                               .format = format,
                                               .extent = {2, 1, 1},
                                               .mipLevels = 1,
                                               .arrayLayers = 1,
                                               .usage = usage}));
    made.bindMemory(allocate(made.getMemoryRequirements(), {}), 0);
    return {*made,
            VK_IMAGE_TYPE_2D,
            static_cast<VkFormat>(format),
            {2, 1, 1},
            static_cast<VkImageUsageFlags>(usage),
            VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL,
            VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL};
  }

  void submit(const std::function<void(const vk::raii::CommandBuffer&)>& record,
              vk::SubmitInfo info = {}) {
    const vk::raii::CommandBuffer& commands = commands_.emplace_back(
        std::move(own_.allocateCommandBuffers({.commandPool = pool_, .commandBufferCount = 1})[0]));
    commands.begin({});
    record(commands);
    commands.end();
    info.commandBufferCount = 1;
    info.pCommandBuffers = &*commands;
    queue_.submit(info);
  }

  static constexpr vk::BufferImageCopy kPixels{
      .imageSubresource = {vk::ImageAspectFlagBits::eColor, 0, 0, 1}, .imageExtent = {2, 1, 1}};

  void fill(VkImage image, const std::array<std::uint8_t, 8>& pixels, vk::SubmitInfo info = {}) {
    const auto staged = host_buffer<std::uint8_t>(8);
    std::ranges::copy(pixels, staged.second.begin());
    submit(
        [&](const vk::raii::CommandBuffer& commands) {
          commands.pipelineBarrier(
              Stage::eAllCommands, Stage::eTransfer, {}, {}, {},
              vk::ImageMemoryBarrier{.dstAccessMask = vk::AccessFlagBits::eTransferWrite,
                                     .newLayout = ImageLayout::eTransferDstOptimal,
                                     .image = image,
                                     .subresourceRange = kWhole});
          commands.copyBufferToImage(staged.first, image, ImageLayout::eTransferDstOptimal,
                                     kPixels);
        },
        info);
  }

  gpu::Survey survey_ = gpu::survey_devices().at(Device::open().info().index);
  vk::raii::Device own_{nullptr};
  vk::raii::Queue queue_{nullptr};
  vk::raii::CommandPool pool_{nullptr};
  std::vector<vk::raii::CommandBuffer> commands_;
  std::vector<vk::raii::DeviceMemory> memory_;
  std::vector<vk::raii::Buffer> buffers_;
  std::vector<vk::raii::Image> images_;
  std::mutex queue_mutex_;
  vulkan::DeviceHandles handles_;
  std::optional<Device> device_;
};

}  // namespace pumice::testing
