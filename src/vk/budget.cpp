#include "vk/budget.h"

#include <algorithm>

#include "base/log.h"
#include "vk/core.h"

namespace pumice::gpu {

using std::int64_t;

int64_t Budget::limit() const {
  return static_cast<int64_t>(static_cast<double>(core_.survey.memory_bytes) * share_);
}

bool Budget::take(int64_t bytes) {
  const int64_t taken = taken_ += bytes;
  if (taken > limit()) {
    give_back(bytes);
    return false;
  }
  for (int64_t seen = peak_; seen < taken && !peak_.compare_exchange_weak(seen, taken);) {
  }
  return true;
}

int64_t Budget::peak(bool resets) { return resets ? peak_.exchange(taken_) : peak_.load(); }

Budget::Granted Budget::granted() const {
  // The allocator asks the driver anew at the start of what it calls a frame.
  vmaSetCurrentFrameIndex(core_.allocator, 0);
  std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> heaps{};
  vmaGetHeapBudgets(core_.allocator, heaps.data());
  Granted all;
  for (std::size_t i = 0; i < heaps.size(); ++i) {
    if ((core_.survey.tensor_heaps >> i & 1U) == 0) continue;
    const VmaBudget& heap = heaps.at(i);
    all.unused += static_cast<int64_t>(heap.budget) - static_cast<int64_t>(heap.usage);
    all.within_blocks +=
        static_cast<int64_t>(heap.statistics.blockBytes - heap.statistics.allocationBytes);
  }
  return all;
}

int64_t Budget::room() const {
  const int64_t own = limit() - taken_;
  if (!core_.survey.tells_budget) return own;
  const Granted driver = granted();
  return std::min(own, std::max<int64_t>(driver.unused, 0) + driver.within_blocks);
}

std::string Budget::describe_room() const {
  const auto megabytes = [](auto bytes) { return static_cast<double>(bytes) / 1e6; };
  return fmt::format("{} has {:.1f} MB free of {:.1f} MB{}",
                     core_.survey.properties.deviceName.data(), megabytes(room()),
                     megabytes(limit()),
                     core_.survey.is_limited ? " under PUMICE_MEMORY_LIMIT" : "");
}

void Budget::watch() {
  Clock::time_point due = next_look_;
  const Clock::time_point now = Clock::now();
  if (!core_.survey.tells_budget || now < due ||
      !next_look_.compare_exchange_strong(due, now + std::chrono::seconds(1)))
    return;
  const int64_t excess = -granted().unused;
  if (excess <= 0) return;
  next_look_ = Clock::time_point::max();
  log_line(fmt::format(
      "warning: {} is full. This process has {:.0f} MB more than the driver now grants it, and "
      "slows down if the driver moves them to the host. Close other programs that use the GPU",
      core_.survey.properties.deviceName.data(), static_cast<double>(excess) / 1e6));
}

}  // namespace pumice::gpu
