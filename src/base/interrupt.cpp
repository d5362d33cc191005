#include "base/interrupt.h"

#include <utility>

namespace pumice {
namespace {

thread_local void (*current)() = nullptr;
thread_local ProgressListener::Listener listening;

}  // namespace

Interruptible::Interruptible(void (*check)()) : outer_(std::exchange(current, check)) {}

Interruptible::~Interruptible() { current = outer_; }

ProgressListener::ProgressListener(Listener listener)
    : outer_(std::exchange(listening, std::move(listener))) {}

ProgressListener::~ProgressListener() { listening = std::move(outer_); }

void report_progress(std::int64_t done, std::int64_t total) {
  if (listening) listening(done, total);
}

void check_interruption() {
  if (current != nullptr) current();
}

}  // namespace pumice
