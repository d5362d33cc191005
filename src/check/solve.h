#pragma once

#include "check/exercise.h"
#include "compile/pipeline.h"
#include "vk/gpu.h"

namespace pumice::check {

/// The exercise, ready to be planned for a device with `caps`.
compile::Specialized pose(const Exercise& exercise, const Capabilities& caps);

/// What the device makes of it. The plan's shaders go into no cache.
std::vector<double> solve(gpu::Gpu& gpu, const Exercise& exercise,
                          const compile::Specialized& posed, plan::Plan plan);

/// The elements that are off by more than the exercise's tolerance and `slack`.
std::vector<bool> mistakes(const Exercise& exercise, std::span<const double> result,
                           double slack = 0);

/// Whether work has any effect. It has none over a shim that only lets a driver compile.
bool executes(gpu::Gpu& gpu);

}  // namespace pumice::check
