// Lets whoever calls the library end a long wait, as Python does for Ctrl-C, and follow its
// progress.
#pragma once

#include <pumice/export.h>

#include <cstdint>
#include <functional>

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

/// While one lives, its thread tells `listener` how many bytes of weights have reached the GPU.
class PUMICE_API ProgressListener {
 public:
  using Listener = std::function<void(std::int64_t done, std::int64_t total)>;
  explicit ProgressListener(Listener listener);
  ProgressListener(const ProgressListener&) = delete;
  ProgressListener& operator=(const ProgressListener&) = delete;
  ~ProgressListener();

 private:
  Listener listener_;
  const Listener* outer_;
};

void report_progress(std::int64_t done, std::int64_t total);

}  // namespace pumice
