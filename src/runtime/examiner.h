#pragma once

#include <span>
#include <vector>

#include "vk/gpu.h"

namespace pumice::runtime {

/// Answers a planner's questions by compiling. What spills or has few waves is remembered in the
/// disk cache, so that a shader which is turned down is compiled only once.
class Examiner {
 public:
  explicit Examiner(gpu::Gpu& gpu) : gpu_(gpu) {}

  std::vector<ShaderStats> operator()(std::span<const ShaderSource* const> sources);

  int shaders_compiled() const { return compiled_; }

 private:
  gpu::Gpu& gpu_;
  std::vector<gpu::PipelinePtr> kept_;  ///< so that the plan finds them in memory
  int compiled_ = 0;
};

}  // namespace pumice::runtime
