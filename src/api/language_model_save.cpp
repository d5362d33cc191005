// The weights on the GPU have been merged and repacked, so they are quantized again for the file,
// one at a time and by the same shaders.
#include <algorithm>

#include "api/language_model.h"
#include "api/tokenizer_files.h"
#include "runtime/transfer.h"

namespace pumice {
namespace {

/// The storage that holds this weight's elements and no other view.
const ir::Storage* storage_of(const ir::Model& model, const ir::Graph& graph, ir::ValueId weight) {
  const std::span<const std::byte> own = graph[weight].bytes.data;
  const auto found = std::ranges::find_if(model.storages, [&](const ir::Storage& storage) {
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

/// The codes and then the scales.
Bytes encoded_bytes(gpu::Gpu& gpu, ir::Graph graph, const passes::Encoded& encoded) {
  ops::Lowered model;
  graph.inputs = graph.outputs = graph.updates = {};
  graph.symbols.clear();
  graph.requirements.clear();
  for (const ir::ValueId id : {encoded.codes, encoded.scales}) {
    model.outputs.push_back({graph[id].origin, graph[id].dtype, graph[id].sizes});
    graph.outputs.push_back(graph.add({.dtype = graph[id].dtype,
                                       .sizes = graph[id].sizes,
                                       .body = graph.element(id),
                                       .pinned = true,
                                       .origin = graph[id].origin}));
  }
  model.graph = std::move(graph);
  runtime::Engine engine(gpu, std::move(model), {.storage = Storage::Buffer});
  const runtime::Call call = engine.call({}, gpu::Heap::Device);
  const auto bytes =
      std::make_shared<std::vector<std::byte>>(call.outputs[0].bytes + call.outputs[1].bytes);
  runtime::download(gpu, call.outputs[0], std::span(*bytes).first(call.outputs[0].bytes));
  runtime::download(gpu, call.outputs[1], std::span(*bytes).last(call.outputs[1].bytes));
  return {bytes, *bytes};
}

void write(const LanguageModel::Impl& loaded, formats::ModelFolder saved,
           const std::filesystem::path& folder) {
  const ir::Model model = saved.model();
  ir::Graph graph = ops::lower_decoder(model).step.graph;
  graph.compact();
  passes::inline_views(graph);
  passes::mark_constants(graph);
  std::map<std::string, passes::Encoded> wanted;
  for (const auto& [weight, coding, encoded] :
       passes::add_encoders(graph, runtime::bits_of(loaded.options.weights))) {
    const ir::Storage* storage = storage_of(model, graph, weight);
    if (storage == nullptr || storage->coding) continue;
    saved.codings[storage->name] = coding;
    wanted[storage->name] = encoded;
  }
  saved.write(folder, [&](const std::string& name) -> std::optional<Bytes> {
    if (!wanted.contains(name)) return {};
    return encoded_bytes(gpu_of(loaded.device), graph, wanted.at(name));
  });
  loaded.device.trim();
}

}  // namespace

void LanguageModel::save(const std::filesystem::path& folder) const {
  write(*impl_, impl_->folder, folder);
}

api::TokenizerFiles api::tokenizer_files(const LanguageModel& model) {
  TokenizerFiles files;
  for (const auto& [name, bytes] : Access::impl(model).folder.tokenizer) files[name] = bytes.text();
  return files;
}

void api::save_with_tokenizer(const LanguageModel& model, const std::filesystem::path& folder,
                              const TokenizerFiles& files,
                              const std::filesystem::path& checkpoint) {
  formats::ModelFolder saved = Access::impl(model).folder;
  saved.tokenizer.clear();
  for (const auto& [name, text] : files)
    saved.tokenizer[name].data = std::as_bytes(std::span(text));
  saved.checkpoint = checkpoint;
  write(Access::impl(model), std::move(saved), folder);
}

}  // namespace pumice
