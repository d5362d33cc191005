#pragma once

#include <mutex>

#include "vk/commands.h"
#include "vk/core.h"

namespace pumice::gpu {

/// A second queue, whose copies do not wait behind the work of the first. Threads take turns.
class SideQueue {
 public:
  explicit SideQueue(Core& core);

  /// Waits for the copy, after which the host can read `to`. What wrote `from` must have ended.
  void copy(const Slice& from, const Slice& to);

 private:
  Core& core_;
  std::mutex mutex_;
  vk::raii::CommandPool pool_;
  vk::raii::CommandBuffer commands_;
  vk::raii::Fence fence_;
};

}  // namespace pumice::gpu
