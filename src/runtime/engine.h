#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "passes/passes.h"
#include "runtime/executable.h"
#include "runtime/status.h"
#include "runtime/weights.h"

namespace pumice::runtime {

/// An input on its way to the GPU: a device buffer or staged host memory.
struct Argument {
  Given given;
  gpu::Slice data;
};

/// A call that has been queued.
struct Call {
  gpu::Ticket ticket = 0;
  /// The model's outputs, then the new contents of the inputs that it changes.
  std::vector<gpu::Slice> outputs;
  std::vector<Sizes> sizes;  ///< of the model's outputs
  std::shared_ptr<CallStatus> status;
};

/// 8 or 4, or 0 if weights stay as they are.
int bits_of(Weights weights);

/// Runs one graph: it holds the weights, a plan for each size class and recordings for the latest
/// shapes. Threads may share it.
class Engine {
 public:
  /// Optimizes the graph and loads its weights.
  Engine(gpu::Gpu& gpu, ops::Lowered model, const Options& options);
  /// Shares the weights, and copies the state.
  Engine(const Engine& other);
  Engine& operator=(const Engine&) = delete;
  ~Engine() = default;

  const ops::Lowered& model() const { return model_; }

  /// Outputs arrive in `heap`. If that is the device's, inputs that the model changes are written
  /// back. The last `skipped` outputs are not taken out.
  Call call(std::span<const Argument> arguments, gpu::Heap heap, int skipped = 0);

  std::vector<DispatchTime> profile(std::span<const Argument> arguments, int repeats);

  Stats stats();
  /// The plan that ran last, or before any call the one for the example sizes.
  plan::Plan latest_plan();

 private:
  struct Recording {
    Symbols symbols;
    Executable* executable;
    std::vector<Executable::Part> parts;
    std::vector<Sizes> sizes;
    std::vector<int64_t> bytes;
  };

  plan::Plan plan_for(const Symbols& symbols, bool tuned) const;
  Executable& executable_for(const Symbols& symbols);
  const Recording& recording_for(const Symbols& symbols);
  Executable& latest();
  std::unique_lock<std::mutex> take_turn() const;
  Symbols symbols_of(std::span<const Argument> arguments) const;

  gpu::Gpu& gpu_;
  ops::Lowered model_;
  passes::Settings passes_;
  plan::Settings settings_;
  bool tunes_;
  LoadedWeights weights_;

  mutable std::mutex mutex_;
  std::vector<gpu::ResourcePtr> arena_;  ///< the buffers that all plans share
  std::map<Symbols, std::unique_ptr<Executable>> executables_;  ///< by the tops of the ranges
  std::list<Recording> recordings_;                             ///< the latest first
  /// Of the call that used the arena last, if it was the first recording's. After a good one the
  /// status word needs no clearing, which would cost a barrier.
  StatusPtr last_status_;
  int64_t shaders_compiled_ = 0;
};

}  // namespace pumice::runtime
