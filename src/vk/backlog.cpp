#include "vk/backlog.h"

#include "base/interrupt.h"

namespace pumice::gpu {

bool Backlog::holds_back() const { return size_ != 0 && worker_ != std::this_thread::get_id(); }

void Backlog::add(std::shared_future<void> ready, std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  entries_.push_back({std::move(ready), std::move(work)});
  ++size_;
}

std::shared_future<void> Backlog::do_what_is_ready() {
  const std::scoped_lock lock(mutex_);
  // Python's check takes the GIL, whose holder may be waiting for this mutex.
  const Interruptible never(nullptr);
  while (!entries_.empty()) {
    const Entry& next = entries_.front();
    if (next.ready.valid() &&
        next.ready.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      return next.ready;
    worker_ = std::this_thread::get_id();
    try {
      next.work();
    } catch (...) {
      // It stays, since later work counts on it. The next caller tries again.
      worker_ = std::thread::id();
      throw;
    }
    worker_ = std::thread::id();
    entries_.pop_front();
    --size_;
  }
  return {};
}

void Backlog::catch_up(bool waits) {
  constexpr std::chrono::milliseconds kBetweenChecks{100};
  while (holds_back()) {
    const std::shared_future<void> awaited = do_what_is_ready();
    if (!waits || !awaited.valid()) return;
    while (awaited.wait_for(kBetweenChecks) != std::future_status::ready) check_interruption();
  }
}

void Backlog::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
  size_ = 0;
}

}  // namespace pumice::gpu
