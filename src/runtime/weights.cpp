#include "runtime/weights.h"

#include "base/log.h"
#include "ops/random.h"
#include "runtime/executable.h"
#include "runtime/status.h"
#include "runtime/transfer.h"

namespace pumice::runtime {

namespace {

void check_room(const gpu::Gpu& gpu, const ir::Graph& graph, const plan::Weights& weights) {
  double total = 0;
  double state = 0;
  for (const Region& region : weights.regions) total += static_cast<double>(region.bytes);
  for (ir::ValueId id = 0; id < graph.size(); ++id)
    state += graph[id].state ? static_cast<double>(weights.places[id].bytes) : 0;
  const auto room = static_cast<double>(gpu.info().memory_bytes);
  if (total <= room) return;
  constexpr double kMegabyte = 1e6;
  fail(
      "the model does not fit: it needs {:.0f} MB for weights and {:.0f} MB for caches and other "
      "state, and {} has {:.0f} MB",
      (total - state) / kMegabyte, state / kMegabyte, gpu.info().name, room / kMegabyte);
}

}  // namespace

LoadedWeights load_weights(gpu::Gpu& gpu, ir::Graph& graph, const plan::Settings& settings) {
  const Timed timed("loading the weights");
  LoadedWeights weights{plan::place_weights(graph, gpu.caps())};
  check_room(gpu, graph, weights.places);
  int64_t total = 0;
  for (const Region& region : weights.places.regions) total += region.bytes;
  for (const Region& region : weights.places.regions) {
    weights.memory.push_back(with_context(
        [&] { return fmt::format("the model's weights and state take {} bytes", total); },
        [&] { return allocate(gpu, region); }));
  }

  plan::Weights with_status = weights.places;
  with_status.add(-1, {kStatusBytes});
  Executable setup(gpu, plan::plan_setup(graph, with_status, settings));
  CallStatus status(gpu, setup.errors());
  std::vector<gpu::ResourcePtr> shared = weights.memory;
  shared.push_back(status.word);
  weights.shaders_compiled = setup.shaders_compiled();
  std::vector<gpu::ResourcePtr> arena;
  setup.bind(shared, arena);
  setup.run_once();
  // Damage comes first, since it may be why a check has failed.
  for (const ir::Value& value : graph.values) value.bytes.verify();
  status.throw_if_failed();
  for (ir::Value& value : graph.values) value.bytes = {};
  return weights;
}

LoadedWeights with_own_state(gpu::Gpu& gpu, const ir::Graph& graph, LoadedWeights weights) {
  std::set<int> regions;
  for (ir::ValueId id = 0; id < graph.size(); ++id) {
    if (graph[id].state) regions.insert(weights.places.places[id].region);
  }
  for (const int id : regions) {
    const Region& region = weights.places.regions.at(id);
    gpu::ResourcePtr own = allocate(gpu, region);
    gpu.stream().copy({weights.memory[id], 0, region.bytes}, {own, 0, region.bytes});
    weights.memory[id] = std::move(own);
  }
  if (const auto generator = ops::generator_of(graph)) {
    const plan::Place& place = weights.places.places[*generator];
    seed_generator(gpu, {weights.memory[place.region], place.offset, place.bytes});
  }
  weights.shaders_compiled = 0;
  return weights;
}

void seed_generator(gpu::Gpu& gpu, const gpu::Slice& state) {
  const std::array words{ops::fresh_seed(), 0U};
  upload(gpu, std::as_bytes(std::span(words)), state);
}

}  // namespace pumice::runtime
