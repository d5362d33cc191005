#include "runtime/status.h"

#include <pumice/error.h>

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "codegen/dispatch.h"

namespace pumice::runtime {
namespace {

constexpr std::size_t kMostWatched = 128;

}  // namespace

CallStatus::CallStatus(gpu::Gpu& gpu, Messages texts)
    : word(gpu.memory().pooled(kStatusBytes, gpu::Heap::Download)), messages(std::move(texts)) {
  constexpr std::array<std::byte, kStatusBytes> kZero{};
  gpu::write(*word, 0, kZero.data(), kStatusBytes);
}

std::uint32_t CallStatus::code() {
  std::uint32_t value = 0;
  gpu::read(*word, 0, reinterpret_cast<std::byte*>(&value), sizeof value);
  known_good = value == 0;
  return value;
}

void CallStatus::throw_if_failed() {
  const std::uint32_t failed = code();
  if (failed == 0) return;
  reported = true;
  throw Error(messages->at((failed & ~codegen::kOverflowBit) - 1));
}

void inherit(Statuses& heir, const Statuses& from) {
  for (const StatusPtr& status : from) {
    // Only the watched ones are undecided, so a list this long has a failure in it already.
    if (heir.size() > 2 * kMostWatched) return;
    if (!status->known_good && std::ranges::count(heir, status) == 0) heir.push_back(status);
  }
}

void Watcher::settle(gpu::Ticket up_to) {
  std::erase_if(watched_, [&](const StatusPtr& status) {
    if (status->ticket > up_to) return false;
    if (status->code() != 0 && (!failed_ || failed_->reported)) failed_ = status;
    return true;
  });
}

void Watcher::watch(StatusPtr status) {
  const std::scoped_lock lock(mutex_);
  watched_.push_back(std::move(status));
  if (watched_.size() < kMostWatched) return;
  const gpu::Ticket old = watched_[kMostWatched / 2]->ticket;
  // Python's check takes the GIL, whose holder may be waiting for this mutex.
  const Interruptible never(nullptr);
  stream_.wait(old);
  settle(old);
}

void Watcher::synchronize() { check(stream_.wait_idle()); }

void Watcher::settle_all() {
  const gpu::Ticket finished = stream_.wait_idle();
  const std::scoped_lock lock(mutex_);
  settle(finished);
}

void Watcher::check(gpu::Ticket finished) {
  const std::scoped_lock lock(mutex_);
  settle(finished);
  if (const auto failed = std::exchange(failed_, nullptr); failed && !failed->reported)
    failed->throw_if_failed();
}

}  // namespace pumice::runtime
