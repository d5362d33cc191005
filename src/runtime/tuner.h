#pragma once

#include <span>

#include "plan/plan.h"
#include "runtime/signature.h"
#include "vk/gpu.h"

namespace pumice::runtime {

/// A graph that is ready to be planned for one size class, and sizes within that class.
struct Subject {
  const ir::Graph& graph;
  const plan::Weights& weights;
  std::span<const gpu::ResourcePtr> memory;  ///< of the weights
  std::span<const ir::Range> ranges;
  const Symbols& symbols;
  const plan::Settings& settings;
};

/// The fastest tiling of each product. Those that the cache lacks for this device and driver are
/// timed where they stand in the graph, on made-up inputs. State is left as it is.
plan::ChooseTiling tune(gpu::Gpu& gpu, const Subject& subject);

}  // namespace pumice::runtime
