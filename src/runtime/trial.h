// Running a graph with other tilings, to see whether they are right and how long they take.
#pragma once

#include <map>
#include <set>

#include "runtime/executable.h"
#include "runtime/tuner.h"

namespace pumice::runtime {

using Tilings = std::map<kernels::Problem, kernels::Tiling>;

/// The first product of each problem, but for those that run at load or write to state.
std::map<kernels::Problem, ir::ValueId> products_of(const Subject& subject);

/// The default for problems that have no entry.
plan::ChooseTiling choose_from(Tilings tilings);

class Trial {
 public:
  /// Compiles the shaders. Threads may do that side by side.
  Trial(gpu::Gpu& gpu, const Subject& subject, Tilings tilings);

  const Tilings& tilings() const { return tilings_; }

  /// Takes memory from `arena`, and returns the problems whose products agree with a plain loop
  /// over the depth on a sample of their elements.
  std::set<kernels::Problem> check(std::vector<gpu::ResourcePtr>& arena);

  /// After check(), the microseconds of each problem's products in one run.
  std::map<kernels::Problem, double> time() const;

 private:
  Executable build(bool with_samples) const;

  gpu::Gpu& gpu_;
  const Subject& subject_;
  Tilings tilings_;
  std::map<kernels::Problem, ir::ValueId> products_;
  Executable timed_;
  Executable checked_;
};

}  // namespace pumice::runtime
