#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/engine.h"
#include "runtime/partition.h"

namespace pumice::runtime {

/// Runs a model that needs the host in mid-call, with an Engine for each stretch between two steps
/// of the host. It is called as an Engine is, but a call may wait, and throws at once if it fails.
class Stages {
 public:
  Stages(gpu::Gpu& gpu, ops::Lowered model, const Options& options);
  /// Shares the engines, and copies the state.
  Stages(const Stages& other);
  Stages& operator=(const Stages&) = delete;
  ~Stages() = default;

  const ops::Lowered& model() const { return model_; }

  Call call(std::span<const Argument> arguments, gpu::Heap heap);
  /// The dispatches of one call, in the order in which they run.
  std::vector<DispatchTime> profile(std::span<const Argument> arguments, int repeats);

  /// Summed over all stages, each counted once.
  Stats stats();
  std::string describe();
  /// By the number of the stage. One with no work for the GPU has none.
  std::map<int, Engine*> engines() const;

 private:
  struct Stage {
    Part part;                       ///< its model has moved into the engine
    std::shared_ptr<Engine> engine;  ///< it has no state
  };
  /// How far a call has come.
  struct Frame {
    Symbols symbols;
    std::map<ir::ValueId, gpu::Slice> values;
  };
  using Observer = std::function<void(Engine&, std::span<const Argument>)>;

  Stage load(std::optional<Part> part, const Options& options) const;
  Frame run(std::span<const Argument> arguments, const Observer& observe);
  void run_stage(const Stage& stage, Frame& frame, const Observer& observe) const;
  void run_host_step(const ir::HostStep& step, Frame& frame) const;
  std::unique_lock<std::mutex> take_turn() const;
  double read_number(ir::ValueId id, const Frame& frame) const;

  gpu::Gpu& gpu_;
  ops::Lowered model_;
  std::vector<Stage> stages_;  ///< one before each step of the host; it may have no engine
  std::vector<ir::HostStep::Move> updates_;

  mutable std::mutex mutex_;
  std::map<ir::ValueId, gpu::Slice> state_;  ///< a call replaces these, and writes to none
};

}  // namespace pumice::runtime
