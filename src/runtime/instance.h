#pragma once

#include <memory>
#include <mutex>

#include "compile/pipeline.h"
#include "runtime/weight_store.h"

namespace pumice::runtime {

/// A compiled module on a GPU: constants from the device's store, and state of its own.
class Instance {
 public:
  Instance(gpu::Gpu& gpu, WeightStore& store, compile::Module module);
  /// Has a copy of the state as it is after the work so far, but random numbers start afresh. The
  /// caller has the other's turn.
  Instance(const Instance& other, const std::unique_lock<std::mutex>& turn);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() = default;

  gpu::Gpu& gpu() const { return gpu_; }
  const compile::Module& module() const { return *module_; }
  const LoadedSetup& setup() const { return setup_; }

  /// The memory that the state of that name has now.
  gpu::Slice state(const std::string& name) const;
  /// Gives state that grows at least so many bytes, of which the new ones are zeros. Runners
  /// must have forgotten their recordings.
  void grow(const std::string& name, std::int64_t bytes);

  /// Calls of all its models take turns, since they may use the same state.
  std::unique_lock<std::mutex> take_turn() const;

 private:
  gpu::Gpu& gpu_;
  LoadedSetup setup_;
  std::shared_ptr<const compile::Module> module_;
  mutable std::mutex mutex_;
};

/// Compiles and loads a model that shares its state with no other.
std::shared_ptr<Instance> load_model(gpu::Gpu& gpu, WeightStore& store, ir::Lowered model,
                                     const compile::Settings& settings);

}  // namespace pumice::runtime
