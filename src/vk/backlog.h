#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

namespace pumice::gpu {

/// Work that has to wait for its shaders, and all that came after it. It is done in order, by
/// whichever thread comes by. Threads may share it.
class Backlog {
 public:
  /// False for the work itself, while it is done.
  bool holds_back() const;
  std::size_t size() const { return size_; }

  /// `work` is done once `ready` is, which may be empty.
  void add(std::shared_future<void> ready, std::function<void()> work);

  /// Does what is ready. With `waits`, it does all.
  void catch_up(bool waits);
  void clear();

 private:
  struct Entry {
    std::shared_future<void> ready;
    std::function<void()> work;
  };

  /// Returns what the first entry waits for, if one is left.
  std::shared_future<void> do_what_is_ready();

  std::mutex mutex_;
  std::deque<Entry> entries_;
  std::atomic<std::size_t> size_ = 0;
  std::atomic<std::thread::id> worker_;
};

}  // namespace pumice::gpu
