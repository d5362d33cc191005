#include "compile/setup.h"

#include <algorithm>
#include <map>

#include "compile/recipes.h"
#include "ir/analysis.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace pumice::compile {
namespace {

using ir::Graph;
using ir::Value;
using ir::ValueId;
using Ids = std::vector<ValueId>;

/// How much of a constant a call reads.
enum class Share : std::uint8_t { Rows, Experts, All };

struct Reads {
  bool chosen = false;  ///< by data, in some kernel
  Share share = Share::Rows;
};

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
    list_tables();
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
        note_reads(value, copies);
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

  void note_reads(const Value& reader, const Ids& copies) {
    reader.for_each_load([&](const ir::Expr& load) {
      if (copies[load->value] < 0) return;
      Reads& reads = reads_[copies[load->value]];
      const bool chosen = !ir::data_in(load->indices).empty();
      reads.chosen |= chosen;
      reads.share =
          std::max(reads.share,
                   !chosen ? Share::All : (reader.is<ir::Matmul>() ? Share::Experts : Share::Rows));
    });
  }

  void list_tables() {
    std::map<int, Reads> by_region;
    for (const auto& [id, place] : places_) {
      Reads& reads = by_region[place.region];
      reads.chosen |= reads_[id].chosen;
      reads.share = std::max(reads.share, reads_[id].share);
    }
    for (const auto& [region, reads] : by_region)
      if (reads.chosen && !setup_.state_regions.contains(region) &&
          !setup_.regions[region].is_image())
        setup_.tables.push_back(region);
    std::ranges::stable_sort(setup_.tables, {},
                             [&](int region) { return by_region[region].share; });
  }

  /// Few bindings would not reach a buffer of its own.
  bool grows(ValueId id) const {
    return setup_.graph[id].role == ir::Role::GrowingState && !plan::has_few_bindings(caps_);
  }

  Region need(ValueId id) const { return plan::region_of(setup_.graph[id], {}, caps_); }

  void bundle(Ids weights) {
    // Buffers of moderate size are easier to find room for.
    const int64_t limit = std::min<int64_t>(plan::region_limit(caps_), 1 << 28);
    const auto aligned = [&](int64_t bytes) { return round_up(bytes, plan::alignment_of(caps_)); };
    std::erase_if(weights, [&](ValueId id) {
      return places_.contains(id) || need(id).is_image() || grows(id);
    });
    int64_t together = 0;
    for (const ValueId id : weights) together += aligned(need(id).bytes);
    for (const ValueId id : weights) {
      const int64_t room = together <= limit ? together : need(id).bytes;
      place(id, !setup_.regions.empty() &&
                    !setup_.growing_regions.contains(count(setup_.regions) - 1) &&
                    aligned(setup_.regions.back().bytes) + room <= limit);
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
    const int64_t bytes = (value.numel() * item_size(value.stored)).value();
    setup_.states[value.state_name] = {place, bytes};
    if (grows(id)) {
      constexpr int64_t kStandIn = 16;
      setup_.growing_regions[place.region] = std::exchange(setup_.regions.back().bytes, kStandIn);
      return;
    }
    setup_.state_bytes += bytes;
    if (value.role == ir::Role::RandomState) setup_.random_state = place;
  }

  const Capabilities& caps_;
  Setup setup_;
  std::map<ValueId, Reads> reads_;
  std::map<std::pair<ir::Role, std::string>, ValueId> known_;
  std::vector<Ids> by_kernel_;  ///< the weights and state that each reads
  std::map<ValueId, Place> places_;
};

}  // namespace

Setup hoist_setup(std::span<Graph* const> graphs, const Capabilities& caps) {
  return Hoister(caps).run(graphs);
}

}  // namespace pumice::compile
