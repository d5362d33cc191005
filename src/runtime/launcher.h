#pragma once

#include <future>
#include <memory>

#include "runtime/executable.h"

namespace pumice::runtime {

class Launcher;

/// One call of an eager plan.
struct Job {
  std::shared_ptr<const Launcher> launcher;
  std::vector<gpu::Slice> regions;  ///< the plan's given ones
  Symbols symbols;
  StatusPtr status = {};  ///< gets its ticket when the job is recorded
};

/// The plan of an eager call. In the background, other threads compile its shaders and record its
/// calls, while the host runs ahead.
class Launcher {
 public:
  /// What the device cannot do throws here either way.
  Launcher(gpu::Gpu& gpu, compile::Specialized stage, bool in_background);

  gpu::Gpu& gpu() const { return gpu_; }
  bool needs_status() const { return needs_status_; }
  const Messages& errors() const { return errors_; }
  int regions() const { return given_ + count(temporaries_); }
  int steps() const { return steps_; }

  /// Adds the memory of the plan's own regions, from the pool.
  void add_temporaries(Job& job) const;

  bool is_ready() const { return shared_->done; }
  /// Empty once it is ready.
  std::shared_future<void> awaited() const {
    return is_ready() ? std::shared_future<void>() : ready_;
  }
  bool is_in_background() const { return in_background_; }
  /// Once it is ready. If compiling failed, this tries again, and may throw.
  const Executable& executable() const;

 private:
  struct Shared {
    std::optional<compile::Specialized> stage;  ///< until there is an executable
    std::unique_ptr<Executable> executable;
    std::atomic<bool> done = false;  ///< there is one
    std::promise<void> tried;
  };

  gpu::Gpu& gpu_;
  bool in_background_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::shared_future<void> ready_;
  bool needs_status_ = false;
  Messages errors_;
  int given_ = 0;
  int steps_ = 0;
  std::vector<std::pair<Region, std::optional<ir::Index>>> temporaries_;  ///< with bytes that vary
};

void enqueue(Job job);

/// For jobs of tabled plans that do not depend on each other, and have their temporaries. Steps
/// that have the same shader become one dispatch.
void enqueue_together(std::vector<Job> jobs);

}  // namespace pumice::runtime
