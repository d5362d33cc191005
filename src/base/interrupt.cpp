#include "base/interrupt.h"

#include <utility>

namespace pumice {
namespace {

thread_local void (*current)() = nullptr;

}  // namespace

Interruptible::Interruptible(void (*check)()) : outer_(std::exchange(current, check)) {}

Interruptible::~Interruptible() { current = outer_; }

void check_interruption() {
  if (current != nullptr) current();
}

}  // namespace pumice
