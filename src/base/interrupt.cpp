#include "base/interrupt.h"

#include <utility>

namespace pumice {
namespace {

thread_local void (*current)() = nullptr;
// MinGW runs the destructors of thread-local objects too late, so none has one.
thread_local const ProgressListener::Listener* listening = nullptr;

}  // namespace

Interruptible::Interruptible(void (*check)()) : outer_(std::exchange(current, check)) {}

Interruptible::~Interruptible() { current = outer_; }

ProgressListener::ProgressListener(Listener listener)
    : listener_(std::move(listener)), outer_(std::exchange(listening, &listener_)) {}

ProgressListener::~ProgressListener() { listening = outer_; }

void report_progress(std::int64_t done, std::int64_t total) {
  if (listening != nullptr && *listening) (*listening)(done, total);
}

void check_interruption() {
  if (current != nullptr) current();
}

}  // namespace pumice
