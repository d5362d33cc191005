#pragma once

#include <functional>
#include <map>
#include <memory>

#include "plan/drawing.h"
#include "runtime/stage_runner.h"

namespace pumice::runtime {

/// Runs one model of an instance, stage by stage. With one stage a call never waits. With more it
/// may, and throws at once if it fails. Threads may share it.
class Runner {
 public:
  /// Plans are made when they are first needed, or by prepare().
  Runner(std::shared_ptr<const Instance> instance, int position);

  const std::shared_ptr<const Instance>& instance() const { return instance_; }
  /// Of its model in the instance.
  int position() const { return position_; }
  const ir::Lowered& model() const { return model_; }

  void prepare();
  /// Lets go of all that refers to the instance's memory, which is about to move.
  void forget_recordings();

  /// As StageRunner::call. With several stages, it leaves `targets` to the caller.
  QueuedCall call(std::span<const CallInput> inputs, gpu::Heap heap, int skipped = 0,
                  std::span<const CallOutput> targets = {});
  /// The dispatches of one call, in the order in which they run. State moves on.
  std::vector<DispatchTime> profile(std::span<const CallInput> inputs, int repeats);

  /// Summed over the stages, each counted once.
  Stats stats();
  std::string describe();
  std::vector<plan::Sketch> sketches();

 private:
  /// A tensor on its way from one stage to another, or to the host.
  struct Handed {
    DType dtype;
    gpu::Slice data;
  };
  /// How far a call has come.
  struct Frame {
    Symbols symbols;
    std::map<ir::ValueId, Handed> values = {};
    std::vector<StageRunner*> undos = {};
  };
  using Observer = std::function<void(StageRunner&, std::span<const CallInput>)>;

  Frame run_stages(std::span<const CallInput> inputs, const Observer& observe);
  void run_stage(StageRunner& runner, Frame& frame, const Observer& observe);
  void run_host_step(const ir::HostStep& step, Frame& frame) const;
  double read_number(const Handed& tensor) const;

  std::shared_ptr<const Instance> instance_;
  int position_;
  gpu::Gpu& gpu_;
  const ir::Lowered& model_;
  // Both by Stage::step. A step with no work for the GPU has none.
  std::map<int, StageRunner> stages_;
  std::map<int, StageRunner> undos_;
};

}  // namespace pumice::runtime
