#include "runtime/weight_store.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/log.h"
#include "base/parallel.h"
#include "compile/pipeline.h"
#include "compile/recipes.h"
#include "runtime/loading.h"
#include "runtime/room.h"

namespace pumice::runtime {
namespace {

using ir::ValueId;

/// A source that hashes its bytes, at no cost of a further pass if they are read in order anyway.
class Digest final : public ByteSource {
 public:
  explicit Digest(Bytes bytes) : bytes_(std::move(bytes)) { XXH3_128bits_reset(&state_); }

  std::string identity(const std::byte* from) const override {
    return identity_.empty() ? "" : bytes_.source->identity(from);
  }
  void verify() const override { bytes_.verify(); }
  void read(const std::byte* from, std::span<std::byte> to) const override {
    const std::size_t offset = from - bytes_.data.data();
    bytes_.part(offset, to.size()).copy_to(to.data());
    if (identity_.empty() && offset == hashed_) add(to);
  }

  /// Reads what has not been read yet.
  std::string value() const {
    if (!identity_.empty()) return identity_;
    bytes_.part(hashed_, bytes_.data.size() - hashed_).for_each_piece([&](std::size_t, auto piece) {
      add(piece);
    });
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  }

 private:
  void add(std::span<const std::byte> piece) const {
    XXH3_128bits_update(&state_, piece.data(), piece.size());
    hashed_ += piece.size();
  }

  mutable XXH3_state_t state_{};
  mutable std::size_t hashed_ = 0;
  Bytes bytes_;
  std::string identity_ = bytes_.identity();
};

/// By region, from the keys by value. Those of regions with state are empty.
std::vector<std::string> region_keys(const compile::Setup& setup,
                                     const std::vector<std::string>& keys) {
  std::vector<std::string> joined(setup.regions.size());
  for (int i = 0; i < count(setup.places); ++i) {
    const int region = setup.places[i].region;
    if (!setup.state_regions.contains(region)) joined[region] += keys[setup.graph.outputs[i]];
  }
  return joined;
}

}  // namespace

bool WeightStore::has_recipe(const std::string& recipe) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.lower_bound({recipe, ""});
  return found != entries_.end() && found->first.first == recipe;
}

gpu::ResourcePtr WeightStore::find_or_add(const Key& key, const gpu::ResourcePtr& fresh) {
  if (key.first.empty()) return fresh;
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<gpu::Resource>& entry = entries_[key];
  if (gpu::ResourcePtr found = entry.lock()) return found;
  // A later model may find room on the GPU.
  if (fresh && gpu::heap_of(*fresh) == gpu::Heap::Device) entry = fresh;
  return fresh;
}

LoadedSetup WeightStore::load(compile::Setup& setup) {
  if (setup.regions.empty()) return {};
  const Timed timed("loading the weights");
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
  }
  ir::Graph& graph = setup.graph;
  std::map<ValueId, std::shared_ptr<Digest>> digests;
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<ir::Stored>()) continue;
    Bytes& bytes = graph[id].as<ir::Stored>()->bytes;
    digests[id] = std::make_shared<Digest>(bytes);
    bytes = {digests[id], bytes.data, digests[id].get()};
  }
  const compile::Recipes recipes(graph);
  const auto packings = region_keys(setup, recipes.keys([](ValueId) { return ""; }));

  // Bytes are hashed ahead of the upload only if a constant of their shape and packing is there.
  // So a model that shares nothing is read once.
  std::vector<bool> early(graph.size());
  for (int i = 0; i < count(setup.places); ++i)
    early[graph.outputs[i]] = has_recipe(packings[setup.places[i].region]);
  std::vector<Digest*> wanted;
  for (ValueId id = graph.size() - 1; id >= 0; --id) {
    if (!early[id]) continue;
    for (const ValueId source : graph[id].sources()) early[source] = true;
    if (digests.contains(id)) wanted.push_back(digests[id].get());
  }
  parallel_for(count(wanted), [&](int i) { wanted[i]->value(); });
  const auto contents = [&] {
    return region_keys(
        setup, recipes.keys([&](ValueId id) { return early[id] ? digests[id]->value() : ""; }));
  };
  LoadedSetup loaded;
  for (const std::string& key : contents())
    loaded.memory.push_back(find_or_add({packings[loaded.memory.size()], key}, nullptr));

  loaded.shaders_compiled = fill_the_rest(setup, loaded.memory);
  early.assign(graph.size(), true);
  const std::vector<std::string> keys = contents();
  for (int i = 0; i < count(keys); ++i)
    loaded.memory[i] = find_or_add({packings[i], keys[i]}, loaded.memory[i]);
  graph = {};
  return loaded;
}

/// Returns the number of shaders that were compiled for it.
int WeightStore::fill_the_rest(const compile::Setup& setup, std::vector<gpu::ResourcePtr>& memory) {
  std::vector<bool> missing;
  int64_t total = 0;
  for (int i = 0; i < count(memory); ++i) {
    missing.push_back(!memory[i]);
    total += setup.regions[i].bytes;
  }
  const std::set<int> on_host = tables_for_host(gpu_, setup, missing);
  for (int i = 0; i < count(memory); ++i) {
    if (memory[i]) continue;
    const Region& region = setup.regions[i];
    memory[i] = with_context(
        [&] { return fmt::format("the model's weights and state take {} bytes", total); },
        [&] {
          return on_host.contains(i) ? gpu_.memory().allocate(region, gpu::Heap::Pinned)
                                     : allocate(gpu_, region);
        });
  }
  Executable executable(gpu_, compile::specialize_setup(setup, missing, gpu_.caps()));
  CallStatus status(gpu_, executable.errors());
  std::vector<gpu::ResourcePtr> given = memory;
  given.push_back(status.word);
  std::vector<gpu::ResourcePtr> arena;
  const plan::Plan& plan = executable.plan();
  // A table passes through the arena whole, on its way to be quantized or rearranged.
  if (!setup.tables.empty() && !gpu_.memory().has_room(plan.arena_bytes)) {
    for (const Region& region : std::span(plan.regions).subspan(plan.shared_regions))
      if (!region.is_image()) arena.push_back(gpu_.memory().allocate(region, gpu::Heap::Pinned));
  }
  executable.bind(given, arena);
  run_once(gpu_, executable);
  // Damage comes first, since it may be why a check has failed.
  for (const ir::Value& value : setup.graph.values)
    if (const auto* stored = value.as<ir::Stored>()) stored->bytes.verify();
  status.throw_if_failed();
  return executable.shaders_compiled();
}

}  // namespace pumice::runtime
