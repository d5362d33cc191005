#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

namespace pumice::gpu {

struct Core;

/// A place for one reading of the GPU's clock, which Commands::timestamp() takes.
struct Timestamp {
  struct Pool;
  std::shared_ptr<const Pool> pool;
  std::uint32_t index = 0;

  /// The commands that take both must have run.
  double microseconds_since(const Timestamp& other) const;
};

/// Threads may share it.
class Clock {
 public:
  explicit Clock(Core& core) : core_(core) {}

  /// Throws if the device has no timestamps.
  Timestamp reserve();

 private:
  Core& core_;
  std::mutex mutex_;
  Timestamp last_;
};

}  // namespace pumice::gpu
