#pragma once

#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/signature.h"
#include "vk/gpu.h"

namespace pumice::runtime {

/// A plan with its pipelines and memory: all that it takes to record commands.
class Executable {
 public:
  /// Compiles the shaders. There is no memory until bind().
  Executable(gpu::Gpu& gpu, plan::Plan plan);

  const plan::Plan& plan() const { return plan_; }
  int shaders_compiled() const { return compiled_; }

  /// Gives the plan's regions memory. Buffers are taken from `buffers`, in order, and are replaced
  /// there if they are too small; returns whether any was.
  bool bind(std::vector<gpu::ResourcePtr>& buffers);
  /// Lets go of the buffers, but not of the images.
  void unbind();

  gpu::Slice slice(const plan::Place& place, int64_t bytes) const {
    return {memory_[place.region], place.offset, bytes};
  }

  /// The steps for one set of sizes, in parts that are to be submitted one by one so that no
  /// watchdog fires. Each begins and ends with a barrier.
  std::vector<gpu::CommandsPtr> record(const Symbols& symbols) const;

  /// The steps one after the other, with a timestamp before the first and after each.
  gpu::CommandsPtr record_timed(const Symbols& symbols) const;

  /// Runs a plan that has uploads, and waits for it. Staging memory stays small.
  void run_once() const;

 private:
  void add_step(gpu::Commands& commands, int index, const Symbols& symbols) const;

  gpu::Gpu& gpu_;
  plan::Plan plan_;
  std::vector<gpu::PipelinePtr> pipelines_;  ///< by step
  std::vector<gpu::ResourcePtr> memory_;     ///< by region
  int compiled_ = 0;
};

/// The bytes of all that a step reads and writes.
double traffic(const plan::Step& step);

}  // namespace pumice::runtime
