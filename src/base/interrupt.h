// Lets whoever calls the library end a long wait, as Python does for Ctrl-C.
#pragma once

#include <pumice/export.h>

namespace pumice {

/// While one lives, its thread calls `check` now and then as it waits for the GPU, loops or
/// compiles shaders. The check ends the work by throwing, and may be null.
class PUMICE_API Interruptible {
 public:
  explicit Interruptible(void (*check)());
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  void (*outer_)();
};

void check_interruption();

}  // namespace pumice
