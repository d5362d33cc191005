#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

namespace pumice::gpu {

struct Core;

/// How much of the device's memory Pumice may take: what the driver grants this process beside the
/// others, and no more than Survey::memory_bytes. Threads may share it.
class Budget {
 public:
  explicit Budget(const Core& core) : core_(core) {}

  /// Counts bytes as taken, unless that would pass Survey::memory_bytes.
  bool take(std::int64_t bytes);
  void give_back(std::int64_t bytes) { taken_ -= bytes; }
  std::int64_t taken() const { return taken_; }
  /// The most that has been taken at once.
  std::int64_t peak(bool resets);
  /// Lets only a share of Survey::memory_bytes be taken.
  void limit_to(double share) { share_ = share; }

  /// Asks the driver, and returns the bytes that can still be taken.
  std::int64_t room() const;
  /// Such as "the GPU has 12 MB free of 4096 MB".
  std::string describe_room() const;

  /// Warns, once, if other programs have grown so that the driver may move memory off the GPU. It
  /// asks the driver at most once a second.
  void watch();

 private:
  using Clock = std::chrono::steady_clock;

  struct Granted {
    std::int64_t unused = 0;  ///< negative if more is in use than is granted
    std::int64_t within_blocks = 0;
  };
  Granted granted() const;
  std::int64_t limit() const;

  const Core& core_;
  std::atomic<std::int64_t> taken_ = 0;
  std::atomic<std::int64_t> peak_ = 0;
  std::atomic<double> share_ = 1;
  std::atomic<Clock::time_point> next_look_ = Clock::now() + std::chrono::seconds(1);
};

}  // namespace pumice::gpu
