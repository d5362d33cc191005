#include "vk/fork.h"

#include <mutex>

#include "base/error.h"
#include "base/platform.h"

namespace pumice::gpu {

void watch_for_forks() {
  static std::once_flag once;
  // Drivers and layers clean up at exit, and in a child that hangs or tears down the parent's
  // queue.
  std::call_once(once, call_in_forks, [] {
    if (!bad_fork.exchange(true)) skip_inherited_exit_handlers();
  });
}

void fail_in_bad_fork() {
  fail(
      "the GPU cannot be used in a process that was forked after its parent had started Vulkan; "
      "start the process with 'spawn', as in multiprocessing.get_context(\"spawn\") or "
      "DataLoader(..., multiprocessing_context=\"spawn\")");
}

}  // namespace pumice::gpu
