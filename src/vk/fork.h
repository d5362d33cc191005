// A child of fork() has copies of the driver's objects and locks, but none of its threads. Using
// them hangs, and destroying them may free what the parent still uses. So calls fail there, and
// destructors leave all as it is.
#pragma once

#include <atomic>

namespace pumice::gpu {

inline std::atomic<bool> bad_fork = false;  // NOLINT(*-non-const-global-variables)

/// To be called before Vulkan is loaded. Processes that are forked from then on cannot use it.
void watch_for_forks();

inline bool is_in_bad_fork() { return bad_fork.load(std::memory_order_relaxed); }

[[noreturn]] void fail_in_bad_fork();

/// Comes before any lock, since a thread of the parent may have held that.
inline void refuse_bad_fork() {
  if (is_in_bad_fork()) fail_in_bad_fork();
}

}  // namespace pumice::gpu
