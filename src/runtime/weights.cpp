#include "runtime/weights.h"

#include "base/log.h"
#include "runtime/executable.h"
#include "runtime/status.h"

namespace pumice::runtime {

LoadedWeights load_weights(gpu::Gpu& gpu, ir::Graph& graph, const plan::Settings& settings) {
  const Timed timed("loading the weights");
  LoadedWeights weights{plan::place_weights(graph, gpu.caps())};
  for (const Region& region : weights.places.regions)
    weights.memory.push_back(allocate(gpu, region));

  CallStatus status(gpu, std::make_shared<const std::vector<std::string>>(graph.errors));
  plan::Weights with_status = weights.places;
  with_status.add(-1, {kStatusBytes});
  std::vector<gpu::ResourcePtr> shared = weights.memory;
  shared.push_back(status.word);
  Executable setup(gpu, plan::plan_setup(graph, with_status, settings));
  weights.shaders_compiled = setup.shaders_compiled();
  std::vector<gpu::ResourcePtr> arena;
  setup.bind(shared, arena);
  setup.run_once();
  status.throw_if_failed();
  for (ir::Value& value : graph.values) value.bytes = {};
  return weights;
}

}  // namespace pumice::runtime
