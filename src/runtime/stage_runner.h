#pragma once

#include <list>
#include <map>
#include <memory>

#include "runtime/borrowed_run.h"
#include "runtime/instance.h"
#include "runtime/status.h"

namespace pumice::runtime {

/// An input on its way to the GPU: a device buffer or staged host memory.
struct CallInput {
  compile::Given given;
  gpu::Slice data;
};

/// A caller's buffer for an output.
struct CallOutput {
  gpu::Slice data;  ///< without a resource, the call takes one from the pool
  /// It is written only after the last step, and then no byte beyond it.
  bool is_shared = false;
};

/// A call that has been queued.
struct QueuedCall {
  gpu::Ticket ticket = 0;
  /// The model's outputs, then the new contents of the inputs that it changes.
  std::vector<gpu::Slice> outputs;
  std::vector<Sizes> sizes;  ///< of the model's outputs
  std::shared_ptr<CallStatus> status;
};

/// Runs one stage: it holds a plan for each size class, and recordings for the latest shapes. Its
/// callers take turns.
class StageRunner {
 public:
  StageRunner(const Instance& instance, const compile::Stage& stage)
      : instance_(instance), gpu_(instance.gpu()), stage_(stage), model_(stage.model) {}

  const compile::Stage& stage() const { return stage_; }

  /// Plans now, so that what the device cannot do shows at load.
  void prepare();
  void forget_recordings();

  /// Outputs arrive in `heap`. If that is the device's, inputs that the model changes are written
  /// back. The last `skipped` outputs are not taken out. `targets` has one for each output, or
  /// none.
  QueuedCall call(std::span<const CallInput> arguments, gpu::Heap heap, int skipped = 0,
                  std::span<const CallOutput> targets = {});

  std::vector<DispatchTime> profile(std::span<const CallInput> arguments, int repeats);

  /// All but the weights.
  Stats stats();
  /// The plan that ran last, or before any call the one for the example sizes.
  const plan::Plan& latest_plan();

 private:
  struct Recording {
    Symbols symbols;
    Executable* executable;
    std::vector<Executable::Segment> segments;
    std::vector<Sizes> sizes;
    std::vector<int64_t> bytes;
  };

  compile::Specialized specialized(const Symbols& symbols) const;
  Executable& executable_for(const Symbols& symbols);
  /// Gives it the arena, which may have to grow.
  void bind(Executable& executable);
  const Recording& recording_for(const Symbols& symbols);
  bool borrows() const { return instance_.module().settings.borrows; }
  QueuedCall call_borrowing(std::span<const CallInput> arguments, const Symbols& symbols);

  const Instance& instance_;
  gpu::Gpu& gpu_;
  const compile::Stage& stage_;
  const ir::Lowered& model_;

  std::vector<gpu::ResourcePtr> arena_;  ///< the buffers that all plans share
  std::map<Symbols, std::unique_ptr<Executable>> executables_;  ///< by the tops of the ranges
  std::list<Recording> recordings_;                             ///< the latest first
  /// Of the call that used the arena last, if it was the first recording's. After a good one the
  /// status word needs no clearing, which would cost a barrier.
  StatusPtr last_status_;
  BorrowedRuns borrowed_{gpu_};
  int64_t shaders_compiled_ = 0;
};

/// Checks the inputs against the model, and finds the symbols from their sizes.
Symbols symbols_of(const ir::Lowered& model, std::span<const CallInput> inputs);

}  // namespace pumice::runtime
