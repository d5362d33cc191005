#include "vk/side_queue.h"

#include <chrono>

#include "vk/objects.h"

namespace pumice::gpu {

SideQueue::SideQueue(Core& core)
    : core_(core),
      pool_(core.device.createCommandPool({.queueFamilyIndex = core.families[1]})),
      commands_(std::move(
          core.device.allocateCommandBuffers({.commandPool = pool_, .commandBufferCount = 1})[0])),
      fence_(core.device.createFence({})) {}

// No semaphore is needed. The fence that the host has seen made the writes available, and a
// submission makes them visible.
void SideQueue::copy(const Slice& from, const Slice& to) {
  const std::scoped_lock lock(mutex_);
  pool_.reset();
  commands_.begin({.flags = vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
  commands_.copyBuffer(vk::Buffer(from.resource->buffer), vk::Buffer(to.resource->buffer),
                       vk::BufferCopy{static_cast<vk::DeviceSize>(from.offset),
                                      static_cast<vk::DeviceSize>(to.offset),
                                      static_cast<vk::DeviceSize>(from.bytes)});
  commands_.pipelineBarrier(vk::PipelineStageFlagBits::eTransfer, vk::PipelineStageFlagBits::eHost,
                            {},
                            vk::MemoryBarrier{.srcAccessMask = vk::AccessFlagBits::eTransferWrite,
                                              .dstAccessMask = vk::AccessFlagBits::eHostRead},
                            {}, {});
  commands_.end();
  core_.device.resetFences(*fence_);
  {
    const auto turn = core_.lock_queues();
    core_.side_queue.submit(vk::SubmitInfo{.commandBufferCount = 1, .pCommandBuffers = &*commands_},
                            fence_);
  }
  // Most copies end sooner than a blocking wait would wake.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (std::chrono::steady_clock::now() < deadline)
    if (fence_.getStatus() == vk::Result::eSuccess) return;
  std::ignore = core_.device.waitForFences(*fence_, vk::True, UINT64_MAX);
}

}  // namespace pumice::gpu
