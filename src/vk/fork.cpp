#include "vk/fork.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.h"

namespace pumice::gpu {

namespace {

/// Drivers and layers clean up at exit, and in a child that hangs or tears down the parent's queue.
/// Exit handlers run newest first, so this one keeps all that the child inherited from running.
void skip_inherited_exit_handlers() {
#ifdef __GLIBC__
  ::on_exit(
      [](int status, void* /*unused*/) {
        static_cast<void>(std::fflush(nullptr));
        std::_Exit(status);
      },
      nullptr);
#endif
}

}  // namespace

void watch_for_forks() {
  static const int result = ::pthread_atfork(nullptr, nullptr, [] {
    if (!bad_fork.exchange(true)) skip_inherited_exit_handlers();
  });
  if (result != 0) fail("cannot register a handler for fork");
}

void fail_in_bad_fork() {
  fail(
      "the GPU cannot be used in a process that was forked after its parent had started Vulkan; "
      "start the process with 'spawn', as in multiprocessing.get_context(\"spawn\") or "
      "DataLoader(..., multiprocessing_context=\"spawn\")");
}

}  // namespace pumice::gpu
