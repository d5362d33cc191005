#include "vk/backlog.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <utility>

#include "base/interrupt.h"

namespace pumice::gpu {
namespace {

using Steady = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kBetweenChecks{50};
constexpr std::int64_t kManyWaiting = 12;

/// A polling thread may share its core with the caller's.
void leave_the_core_alone() {
#ifdef __SSE2__
  constexpr int kPauses = 16;
  for (int i = 0; i < kPauses; ++i) _mm_pause();
#endif
}

bool is_ready_within(const std::shared_future<void>& ready, std::chrono::milliseconds time) {
  return !ready.valid() || ready.wait_for(time) == std::future_status::ready;
}

}  // namespace

void Backlog::Stack::push(std::unique_ptr<Entry> entry) {
  Entry* const own = entry.release();
  own->next = top_.load(std::memory_order_relaxed);
  while (!top_.compare_exchange_weak(own->next, own)) {
  }
}

void Backlog::Stack::move_to(Entries& oldest_first) {
  const auto old = std::ssize(oldest_first);
  for (Entry* entry = top_.exchange(nullptr); entry != nullptr; entry = entry->next)
    oldest_first.emplace_back(entry);
  std::reverse(oldest_first.begin() + old, oldest_first.end());
}

void Backlog::Stack::clear() {
  std::unique_ptr<Entry> entry(top_.exchange(nullptr));
  while (entry) entry.reset(entry->next);
}

void Backlog::add(std::shared_future<void> ready, std::function<void()> work) {
  auto entry = std::make_unique<Entry>(std::move(ready), std::move(work));
  ++added_;
  fresh_.push(std::move(entry));
  if (asleep_) wake();
  if (size() >= kManyWaiting) lend_a_hand();
  used_.clear();
}

void Backlog::lend_a_hand() {
  const std::unique_lock lock(working_, std::try_to_lock);
  if (!lock) return;
  try {
    do_what_is_ready(added_);
  } catch (const std::exception&) {  // NOLINT(*-empty-catch)
    // It comes again in catch_up().
  }
}

void Backlog::wake() {
  const std::scoped_lock lock(sleeping_);
  if (!thread_.joinable() && !ending_) thread_ = std::thread(&Backlog::serve, this);
  asleep_ = false;
  wanted_.notify_one();
}

std::shared_future<void> Backlog::do_what_is_ready(std::int64_t end) {
  // Python's check takes the GIL, whose holder may be waiting for this work.
  const Interruptible never(nullptr);
  while (done_ < end) {
    if (taken_.empty()) fresh_.move_to(taken_);
    if (taken_.empty()) break;
    if (!is_ready_within(taken_.front()->ready, {})) return taken_.front()->ready;
    worker_ = std::this_thread::get_id();
    try {
      taken_.front()->work();
    } catch (...) {
      worker_ = std::thread::id();
      throw;
    }
    worker_ = std::thread::id();
    used_.push(std::move(taken_.front()));
    taken_.pop_front();
    ++done_;
    tend_();
  }
  return {};
}

void Backlog::catch_up() {
  if (is_working()) return;
  const std::int64_t end = added_;
  const auto patience = done_ < end ? Steady::now() + 4 * spin_ : Steady::time_point();
  while (done_ < end) {
    std::shared_future<void> awaited;
    if (std::unique_lock lock(working_, std::try_to_lock); lock) {
      awaited = do_what_is_ready(end);
    } else if (Steady::now() > patience) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      check_interruption();
    }
    while (!is_ready_within(awaited, kBetweenChecks)) check_interruption();
  }
  used_.clear();
}

void Backlog::serve() {
  auto busy = Steady::now();
  while (!ending_) {
    bool failed = false;
    std::shared_future<void> awaited;
    if (size() == 0) {
      tend_();
      leave_the_core_alone();
    } else if (std::unique_lock lock(working_, std::try_to_lock); lock) {
      try {
        awaited = do_what_is_ready(added_);
      } catch (const std::exception&) {
        failed = true;
      }
      busy = Steady::now();
    }
    if (!failed && !awaited.valid() && Steady::now() < busy + spin_) continue;
    if (!failed && !awaited.valid() && size() != 0) {
      std::this_thread::yield();
      continue;
    }
    finish_();
    if (awaited.valid()) {
      is_ready_within(awaited, kBetweenChecks);
      continue;
    }
    used_.clear();
    std::unique_lock lock(sleeping_);
    asleep_ = true;
    // add() counts first, and then looks whether this thread sleeps.
    if (!failed && size() != 0) asleep_ = false;
    // A wait without a limit would need the C++ library of GCC 12.
    while (asleep_ && !ending_) wanted_.wait_for(lock, std::chrono::hours(1));
    busy = Steady::now();
  }
}

void Backlog::stop() {
  ending_ = true;
  wake();
  if (thread_.joinable()) thread_.join();
  taken_.clear();
  fresh_.clear();
  used_.clear();
  done_ = added_.load();
}

}  // namespace pumice::gpu
