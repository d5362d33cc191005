#include "compile/setup.h"

#include <algorithm>
#include <map>

#include "compile/recipes.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace pumice::compile {
namespace {

using ir::Graph;
using ir::Value;
using ir::ValueId;
using Ids = std::vector<ValueId>;

class Hoister {
 public:
  explicit Hoister(const Capabilities& caps) : caps_(caps) {}

  Setup run(std::span<Graph* const> graphs) && {
    std::vector<Ids> copies;
    for (const Graph* graph : graphs) copies.push_back(take_in(*graph));
    // The weights of a kernel that may run out of bindings go into one buffer, and share one.
    for (const Ids& weights : by_kernel_)
      if (plan::has_few_bindings(caps_) || count(weights) > passes::kFewSources) bundle(weights);
    for (const Ids& weights : by_kernel_)
      for (const ValueId id : weights) place(id);
    for (int i = 0; i < count(graphs); ++i) {
      for (ValueId id = 0; id < graphs[i]->size(); ++id) {
        if (!places_.contains(copies[i][id])) continue;
        (*graphs[i])[id].primitive = ir::Resident{places_[copies[i][id]]};
        (*graphs[i])[id].overwrites.reset();
      }
      if (!places_.empty()) graphs[i]->compact();
    }
    setup_.graph.compact();
    return std::move(setup_);
  }

 private:
  /// Returns for each value its id in the setup, or -1.
  Ids take_in(const Graph& graph) {
    std::vector<std::string> keys = Recipes(graph).keys([&](ValueId id) {
      return fmt::format("{}", fmt::ptr(graph[id].as<ir::Stored>()->bytes.data.data()));
    });
    // What a constant overwrites is that constant's alone.
    for (const Value& value : graph.values)
      if (value.overwrites && value.is_constant()) keys[*value.overwrites].clear();
    Graph& own = setup_.graph;
    const int first_error = count(own.errors);
    own.errors.insert(own.errors.end(), graph.errors.begin(), graph.errors.end());
    own.next_var = std::max(own.next_var, graph.next_var);
    Ids copies(graph.size(), -1);
    for (ValueId id = 0; id < graph.size(); ++id) {
      const Value& value = graph[id];
      if (!value.is_made_at_load()) {
        by_kernel_.emplace_back();
        for (const ValueId source : value.sources())
          if (copies[source] >= 0) by_kernel_.back().push_back(copies[source]);
        continue;
      }
      const std::pair key(value.role, value.is_state() ? value.state_name : keys[id]);
      copies[id] =
          key.second.empty() ? own.size() : known_.try_emplace(key, own.size()).first->second;
      if (copies[id] < own.size()) continue;
      Value& copy = own.values.emplace_back(value);
      copy.redirect([&](ValueId source) { return copies[source]; });
      copy.renumber_checks([&](int error) { return first_error + error; });
    }
    return copies;
  }

  Region need(ValueId id) const { return plan::region_of(setup_.graph[id], {}, caps_); }

  void bundle(Ids weights) {
    // Buffers of moderate size are easier to find room for.
    const int64_t limit = std::min<int64_t>(plan::region_limit(caps_), 1 << 28);
    const auto aligned = [&](int64_t bytes) { return round_up(bytes, plan::alignment_of(caps_)); };
    std::erase_if(weights, [&](ValueId id) { return places_.contains(id) || need(id).is_image(); });
    int64_t together = 0;
    for (const ValueId id : weights) together += aligned(need(id).bytes);
    for (const ValueId id : weights) {
      const int64_t room = together <= limit ? together : need(id).bytes;
      place(id, !setup_.regions.empty() && aligned(setup_.regions.back().bytes) + room <= limit);
      together -= aligned(need(id).bytes);
    }
  }

  /// In a new region, or at the end of the last one.
  void place(ValueId id, bool appends = false) {
    if (places_.contains(id)) return;
    const int64_t offset =
        appends ? round_up(setup_.regions.back().bytes, plan::alignment_of(caps_)) : 0;
    if (!appends) setup_.regions.push_back(need(id));
    const Place place = places_[id] = {count(setup_.regions) - 1, offset, need(id).bytes};
    setup_.regions.back().bytes = place.end();
    setup_.graph.outputs.push_back(id);
    setup_.places.push_back(place);
    const Value& value = setup_.graph[id];
    if (!value.is_state()) return;
    setup_.state_regions.insert(place.region);
    setup_.state_bytes += (value.numel() * item_size(value.stored)).value();
    if (value.role == ir::Role::RandomState) setup_.random_state = place;
  }

  const Capabilities& caps_;
  Setup setup_;
  std::map<std::pair<ir::Role, std::string>, ValueId> known_;
  std::vector<Ids> by_kernel_;  ///< the weights and state that each reads
  std::map<ValueId, Place> places_;
};

}  // namespace

Setup hoist_setup(std::span<Graph* const> graphs, const Capabilities& caps) {
  return Hoister(caps).run(graphs);
}

}  // namespace pumice::compile
