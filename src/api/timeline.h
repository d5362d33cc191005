// When the GPU does its work, for the PyTorch device's events and profiler. The library exports
// this for the Python module alone, and the header is not installed.
#pragma once

#include <pumice/device.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace pumice::gpu {
struct Mark;
}

namespace pumice::api {

/// The point in a device's queue after all work so far.
class PUMICE_API Event {
 public:
  Event(Device device, bool timed);

  bool is_reached() const;
  void wait() const;
  /// Both must be timed, and on one device. It waits for them.
  double microseconds_since(const Event& other) const;

 private:
  Device device_;
  std::shared_ptr<const gpu::Mark> mark_;
};

PUMICE_API bool is_idle(const Device& device);

/// A dispatch, a copy, or a submission of a program.
struct TimedWork {
  std::int64_t asked_at = 0;  ///< in nanoseconds of the host's calendar
  double begin = 0;           ///< in microseconds of the GPU, from the first
  double microseconds = 0;
};
/// Between the two, no work overlaps with other work.
PUMICE_API void start_timing(const Device& device);
PUMICE_API std::vector<TimedWork> stop_timing(const Device& device);

}  // namespace pumice::api
