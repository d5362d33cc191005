#pragma once

#include <span>
#include <vector>

#include "compile/pipeline.h"
#include "compile/signature.h"
#include "runtime/status.h"
#include "vk/gpu.h"

namespace pumice::runtime {

using compile::Symbols;

/// A plan with its pipelines and memory: all that it takes to record commands.
class Executable {
 public:
  /// Compiles the shaders. There is no memory until bind(). A `trial` leaves nothing in the caches.
  Executable(gpu::Gpu& gpu, plan::Plan plan, bool trial = false);
  /// Plans first, with the driver's advice.
  Executable(gpu::Gpu& gpu, const compile::Specialized& stage);

  const plan::Plan& plan() const { return plan_; }
  int shaders_compiled() const { return compiled_; }
  /// What the numbers in its status word mean.
  const Messages& errors() const { return errors_; }

  /// Gives the regions memory, but for the direct ports. Its own buffers are taken from `arena`, in
  /// order, and are replaced there if they are too small; returns whether any was.
  bool bind(std::span<const gpu::ResourcePtr> shared, std::vector<gpu::ResourcePtr>& arena);
  /// Lets go of the buffers, but not of the images.
  void unbind();

  /// Of a region that is no direct port.
  const gpu::Slice& memory(int region) const { return memory_[region]; }

  /// One run of a step, or of some of its workgroups if it could trip a watchdog.
  struct Turn {
    int step = 0;
    int round = 0;  ///< of its loop
    int piece = 0;
    int pieces = 1;
  };
  /// In order, with the loops spelled out.
  std::vector<Turn> turns(const Symbols& symbols) const;
  /// In the unit of Capabilities::flops_per_submission.
  double work_of(Turn turn) const { return work_[turn.step] / turn.pieces; }

  struct Segment {
    std::vector<Turn> turns;
    gpu::CommandsPtr commands;  ///< none if they use direct ports, so that each call records them
    bool submits = false;       ///< a submission ends here, so that no watchdog fires
  };
  /// The steps for one set of sizes. With `by_ports`, those that use direct ports are kept apart.
  std::vector<Segment> segments(const Symbols& symbols, bool by_ports) const;
  /// The same, with the commands of those that do not.
  std::vector<Segment> record(const Symbols& symbols) const;

  /// Adds a step, without its barrier. `last` is the memory of the last regions, such as the ports.
  void add_step(gpu::Commands& commands, Turn turn, std::span<const gpu::Slice> last,
                const Symbols& symbols) const;
  void add_steps(gpu::Commands& commands, const Segment& segment, std::span<const gpu::Slice> last,
                 const Symbols& symbols) const;

  /// Adds the steps to the stream's batch. This needs no bind(): `regions` has the memory of all.
  gpu::Ticket enqueue(std::span<const gpu::Slice> regions, const Symbols& symbols) const;

  const gpu::PipelinePtr& pipeline_of(int step) const { return pipelines_[step]; }
  /// Gives a launch the memory of a step, and writes the step's words to `words`.
  void fill_in(Turn turn, std::span<const gpu::Slice> last, const Symbols& symbols,
               gpu::Launch& launch, std::span<std::uint32_t> words) const;
  /// The work of a turn in a call with so many workgroups.
  double work_of(Turn turn, int64_t groups) const;

 private:
  void make_pipelines(plan::Plan plan, bool trial);
  int pieces_of(int step, const Symbols& symbols) const;
  /// Nothing if the step has no workgroups.
  std::optional<gpu::Launch> launch_of(Turn turn, std::span<const gpu::Slice> last,
                                       const Symbols& symbols) const;
  std::vector<bool> steps_of_each_call() const;

  gpu::Gpu& gpu_;
  plan::Plan plan_;
  Messages errors_;
  std::vector<gpu::PipelinePtr> pipelines_;  ///< by step
  std::vector<double> work_;                 ///< by step, at the largest sizes
  std::vector<gpu::Slice> memory_;           ///< by region
  int compiled_ = 0;
};

/// Memory for long use, which is ready for any commands that are submitted later.
gpu::ResourcePtr allocate(gpu::Gpu& gpu, const Region& region);

}  // namespace pumice::runtime
