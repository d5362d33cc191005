#include "vk/fork.h"

#include <pthread.h>

#include "base/error.h"

namespace pumice::gpu {

void watch_for_forks() {
  static const int result = ::pthread_atfork(nullptr, nullptr, [] { bad_fork = true; });
  if (result != 0) fail("cannot register a handler for fork");
}

void fail_in_bad_fork() {
  fail(
      "the GPU cannot be used in a process that was forked after its parent had started Vulkan; "
      "start the process with 'spawn', as in multiprocessing.get_context(\"spawn\") or "
      "DataLoader(..., multiprocessing_context=\"spawn\")");
}

}  // namespace pumice::gpu
