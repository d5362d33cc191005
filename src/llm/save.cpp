// The weights on the GPU have been merged and repacked, so they are quantized again for the file,
// one at a time and by the same shaders.
#include "llm/save.h"

#include <algorithm>

#include "llm/step.h"
#include "runtime/runner.h"
#include "runtime/transfer.h"

namespace pumice::llm {
namespace {

/// The storage that holds this weight's elements and no other view.
const ir::WeightStorage* storage_of(const ir::Model& model, const ir::Graph& graph,
                                    ir::ValueId weight) {
  const std::span<const std::byte> own = graph[weight].as<ir::Stored>()->bytes.data;
  const auto found = std::ranges::find_if(model.storages, [&](const ir::WeightStorage& storage) {
    return storage.bytes.data.data() == own.data() && storage.bytes.data.size() == own.size();
  });
  if (found == model.storages.end()) return nullptr;
  const ir::TensorType* first = nullptr;
  for (const ir::Weight& one : model.weights) {
    if (one.storage != found - model.storages.begin()) continue;
    if (first == nullptr) first = &one.type;
    if (one.type.sizes != first->sizes || one.type.strides != first->strides ||
        !one.type.offset.is(0))
      return nullptr;
  }
  return &*found;
}

/// The words and then the parameters.
Bytes encoded_bytes(gpu::Gpu& gpu, runtime::WeightStore& store, ir::Graph graph,
                    const ir::Encoded& encoded) {
  ir::Lowered model;
  graph.inputs = graph.outputs = graph.updates = {};
  graph.symbols.clear();
  graph.requirements.clear();
  for (const ir::ValueId id : {encoded.words, encoded.parameters}) {
    model.outputs.push_back({graph[id].origin, graph[id].dtype, graph[id].sizes});
    graph.add_output(id);
  }
  model.graph = std::move(graph);
  const compile::Settings settings(gpu.caps(), {.storage = Storage::Buffer});
  const runtime::QueuedCall call =
      runtime::Runner(runtime::load_model(gpu, store, std::move(model), settings), 0)
          .call({}, gpu::Heap::Device);
  const auto bytes =
      std::make_shared<std::vector<std::byte>>(call.outputs[0].bytes + call.outputs[1].bytes);
  runtime::download(gpu, call.outputs[0], std::span(*bytes).first(call.outputs[0].bytes));
  runtime::download(gpu, call.outputs[1], std::span(*bytes).last(call.outputs[1].bytes));
  return {bytes, *bytes};
}

}  // namespace

void save(gpu::Gpu& gpu, runtime::WeightStore& store, ModelFolder saved, Weights weights,
          const std::filesystem::path& folder) {
  const ir::Model model = saved.model();
  ir::Lowered step = lower_step(model, saved.cache_settings()).model;
  const compile::Settings settings(gpu.caps(), {.weights = weights});
  compile::run_up_to(passes::mark_constants, step, settings);
  std::map<std::string, ir::Encoded> wanted;
  for (const auto& [weight, matrix, encoded] :
       passes::add_encoders(step.graph, settings.weight_format)) {
    const ir::WeightStorage* storage = storage_of(model, step.graph, weight);
    if (storage == nullptr || storage->quantized) continue;
    saved.quantized[storage->name] = matrix;
    wanted[storage->name] = encoded;
  }
  saved.write(folder, [&](const std::string& name) -> std::optional<Bytes> {
    if (!wanted.contains(name)) return {};
    return encoded_bytes(gpu, store, step.graph, wanted.at(name));
  });
}

}  // namespace pumice::llm
