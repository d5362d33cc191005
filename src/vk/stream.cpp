#include "vk/stream.h"

#include <fmt/ranges.h>

#include <chrono>
#include <deque>
#include <limits>

#include "vk/core.h"

namespace pumice::gpu {
namespace {

constexpr std::size_t kMostInFlight = 32;
constexpr std::size_t kMostIdleCommands = 64;

/// A blocking wait wakes 40 to 200 microseconds late, so short work is polled for instead.
constexpr std::chrono::milliseconds kSpin{4};

using FencePtr = std::shared_ptr<vk::raii::Fence>;

void throw_validation_messages() {
  const std::vector<std::string> messages = take_messages();
  if (!messages.empty()) fail("Vulkan validation: {}", fmt::join(messages, "\n"));
}

}  // namespace

struct Stream::State {
  struct Submission {
    Ticket ticket;
    FencePtr fence;
    std::vector<CommandsPtr> commands;
  };

  Core& core;
  std::mutex idle_mutex = {};
  std::vector<std::unique_ptr<Commands>> idle_commands = {};
  std::mutex mutex = {};
  std::vector<FencePtr> idle_fences = {};
  std::deque<Submission> in_flight = {};
  Ticket last = 0;

  void retire_finished() {
    while (!in_flight.empty() && in_flight.front().fence->getStatus() == vk::Result::eSuccess) {
      idle_fences.push_back(std::move(in_flight.front().fence));
      in_flight.pop_front();
    }
  }

  FencePtr take_fence() {
    // Another thread may still be about to notice that the fence was signalled.
    if (idle_fences.empty() || idle_fences.back().use_count() > 1) {
      return std::make_shared<vk::raii::Fence>(core.device.createFence({}));
    }
    FencePtr fence = std::move(idle_fences.back());
    idle_fences.pop_back();
    core.device.resetFences(**fence);
    return fence;
  }

  void wait_for(const vk::raii::Fence& fence) const {
    // A software driver needs the core for itself.
    const bool spins = core.survey.properties.deviceType != vk::PhysicalDeviceType::eCpu;
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (spins && std::chrono::steady_clock::now() < deadline) {
      if (fence.getStatus() == vk::Result::eSuccess) return;
    }
    std::ignore =
        core.device.waitForFences(*fence, vk::True, std::numeric_limits<std::uint64_t>::max());
  }
};

Stream::Stream(Core& core) : state_(std::make_shared<State>(core)) {}

Stream::~Stream() {
  state_->core.device.getDispatcher()->vkDeviceWaitIdle(*state_->core.device);
  state_->in_flight.clear();
}

CommandsPtr Stream::record() {
  std::unique_ptr<Commands> commands;
  {
    const std::scoped_lock lock(state_->idle_mutex);
    if (!state_->idle_commands.empty()) {
      commands = std::move(state_->idle_commands.back());
      state_->idle_commands.pop_back();
    }
  }
  if (!commands) commands = std::make_unique<Commands>(state_->core);
  commands->begin();
  return {commands.release(), [state = state_](Commands* pointer) {
            std::unique_ptr<Commands> used(pointer);
            used->reset();
            const std::scoped_lock lock(state->idle_mutex);
            if (state->idle_commands.size() < kMostIdleCommands)
              state->idle_commands.push_back(std::move(used));
          }};
}

Ticket Stream::submit(std::vector<CommandsPtr> commands) {
  std::vector<vk::CommandBuffer> buffers;
  for (const CommandsPtr& one : commands)
    buffers.emplace_back(static_cast<VkCommandBuffer>(one->handle()));
  const auto [ticket, in_flight] = vulkan_call("submit work to the GPU", [&] {
    const std::scoped_lock lock(state_->mutex);
    FencePtr fence = state_->take_fence();
    state_->core.queue.submit(
        vk::SubmitInfo{.commandBufferCount = static_cast<std::uint32_t>(buffers.size()),
                       .pCommandBuffers = buffers.data()},
        *fence);
    state_->retire_finished();
    state_->in_flight.push_back({++state_->last, std::move(fence), std::move(commands)});
    return std::pair(state_->last, state_->in_flight.size());
  });
  if (in_flight > kMostInFlight) wait(ticket - kMostInFlight);
  return ticket;
}

void Stream::wait(Ticket ticket) {
  vulkan_call("finish work on the GPU", [&] {
    std::unique_lock lock(state_->mutex);
    if (state_->in_flight.empty() || ticket < state_->in_flight.front().ticket) return;
    const FencePtr fence = state_->in_flight[ticket - state_->in_flight.front().ticket].fence;
    lock.unlock();
    state_->wait_for(*fence);
    lock.lock();
    state_->retire_finished();
  });
  throw_validation_messages();
}

Ticket Stream::wait_idle() {
  std::unique_lock lock(state_->mutex);
  const Ticket last = state_->last;
  lock.unlock();
  wait(last);
  return last;
}

}  // namespace pumice::gpu
