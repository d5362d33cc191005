// Running a graph with other tilings, to see whether they are right and how long they take.
#pragma once

#include <map>
#include <set>

#include "compile/pipeline.h"
#include "runtime/executable.h"

namespace pumice::runtime {

/// A stage that is ready to be planned, and sizes within its size class.
struct Subject {
  const compile::Specialized& stage;
  std::span<const gpu::ResourcePtr> memory;  ///< of the weights and state
  const compile::Symbols& symbols;
};

/// The fastest tiling of each matmul. Those that the cache lacks for this device and driver are
/// timed where they stand in the graph, on made-up inputs. State is left as it is.
plan::ChooseTiling tune(gpu::Gpu& gpu, const Subject& subject);

using Tilings = std::map<kernels::Problem, kernels::Tiling>;

/// The first matmul of each problem, but for those that run at load or in a loop, or write to
/// state.
std::map<kernels::Problem, ir::ValueId> matmuls_of(const Subject& subject);

/// The default for problems that have no entry.
plan::ChooseTiling choose_from(Tilings tilings);

class Trial {
 public:
  /// Compiles the shaders. Threads may do that side by side.
  Trial(gpu::Gpu& gpu, const Subject& subject, Tilings tilings);

  const Tilings& tilings() const { return tilings_; }

  /// Takes memory from `arena`, and returns the problems whose matmuls agree with a plain loop
  /// over K on a sample of their elements.
  std::set<kernels::Problem> check(std::vector<gpu::ResourcePtr>& arena);

  /// After check(), the microseconds of each problem's matmuls in one run.
  std::map<kernels::Problem, double> time() const;

 private:
  Executable build(bool with_samples) const;

  gpu::Gpu& gpu_;
  const Subject& subject_;
  Tilings tilings_;
  std::map<kernels::Problem, ir::ValueId> matmuls_;
  Executable timed_;
  Executable checked_;
};

}  // namespace pumice::runtime
