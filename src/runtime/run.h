#pragma once

#include <span>
#include <vector>

#include "runtime/executable.h"

namespace pumice::runtime {

/// One call of an executable while it is put together: inputs and outputs first, then finish() or
/// time().
class Run {
 public:
  /// The status word is cleared first, unless it is known to be 0.
  Run(gpu::Gpu& gpu, const Executable& executable, Symbols symbols, bool status_is_zero = false);

  void bring_in(int input, const gpu::Slice& data);
  /// A target that is `shared` with an input is written only after the last step.
  void take_out(const Place& place, const gpu::Slice& target, bool shared = false);

  gpu::Ticket finish(std::span<const Executable::Segment> segments);

  /// Runs the steps one after the other, waits, and returns the microseconds of each.
  std::vector<double> time();

 private:
  /// Lets shaders use a caller's memory for a direct port, if they can.
  bool lend(const Place& place, const gpu::Slice& memory);
  gpu::Slice& port(int region);
  gpu::Slice slice(const Place& place, int64_t bytes);
  void start_steps();
  gpu::Commands& open();
  void close();

  gpu::Gpu& gpu_;
  const Executable& executable_;
  Symbols symbols_;
  std::vector<gpu::Slice> ports_;
  std::vector<std::pair<gpu::Slice, gpu::Slice>> copies_out_;
  bool copies_in_ = false;
  bool to_host_ = false;
  gpu::CommandsPtr open_;
  std::vector<gpu::CommandsPtr> closed_;
};

}  // namespace pumice::runtime
