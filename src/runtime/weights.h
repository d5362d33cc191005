#pragma once

#include <vector>

#include "plan/plan.h"
#include "vk/gpu.h"

namespace pumice::runtime {

struct LoadedWeights {
  plan::Weights places;
  std::vector<gpu::ResourcePtr> memory;  ///< by region
  int shaders_compiled = 0;
};

/// Uploads and computes the constants of an optimized graph, and waits for that. The graph then
/// lets go of the bytes that they came from.
LoadedWeights load_weights(gpu::Gpu& gpu, ir::Graph& graph, const plan::Settings& settings);

/// The same constants, with a copy of the state as it is after the work so far.
LoadedWeights with_own_state(gpu::Gpu& gpu, const ir::Graph& graph, LoadedWeights weights);

/// Starts the state of random operators afresh, as a load does.
void seed_generator(gpu::Gpu& gpu, const gpu::Slice& state);

}  // namespace pumice::runtime
