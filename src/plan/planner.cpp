// From a graph to a Plan: tilings, the order of work, memory, shaders and barriers.
#include <algorithm>
#include <map>
#include <set>

#include "kernels/attention.h"
#include "kernels/contraction.h"
#include "kernels/kernels.h"
#include "kernels/sort.h"
#include "plan/arena.h"
#include "plan/plan.h"

namespace pumice::plan {
namespace {

using ir::Graph;
using ir::Primitive;
using ir::Value;
using ir::ValueId;

bool made_at_load(const Value& value) { return value.constant || value.state; }

bool narrows(const Value& value) { return value.is_narrowed() || value.narrows_operands; }

std::string overflow_message(const Value& value) {
  return fmt::format(
      "{}: a value overflows float16, whose largest is {}; use precision=\"native\" in place of "
      "\"fp16\"",
      value.origin, ir::kLargestHalf);
}

int64_t alignment_of(const Capabilities& caps) {
  constexpr int64_t kCacheLine = 128;
  return std::max(caps.binding_alignment, kCacheLine);
}

bool has_few_bindings(const Capabilities& caps) {
  constexpr int kPlenty = 16;
  return caps.storage_buffers < kPlenty;
}

/// Where kernels may have to share one binding among tensors, a buffer must fit one.
int64_t region_limit(const Capabilities& caps) {
  return has_few_bindings(caps) ? std::min(caps.binding_bytes, caps.allocation_bytes)
                                : caps.allocation_bytes;
}

Region need_of(const Value& value, std::span<const ir::Range> symbols, const Capabilities& caps) {
  return with_context(
      [&] { return value.origin; },
      [&] { return ir::region_for(value.layout, value.stored, value.sizes, symbols, caps); });
}

class Planner {
 public:
  Planner(Graph graph, const Weights& weights, std::span<const ir::Range> symbols,
          const Settings& settings, bool setup)
      : graph_(std::move(graph)),
        settings_(settings),
        symbols_(symbols),
        setup_(setup),
        places_(weights.places),
        status_(weights.status) {
    plan_.regions = weights.regions;
    plan_.shared_regions = count(weights.regions);
    plan_.errors = graph_.errors;
  }

  Plan run() && {
    choose_tilings();
    setup_ ? schedule_in_order() : schedule_late();
    place_memory();
    const codegen::Target target{graph_,
                                 settings_.caps,
                                 symbols_,
                                 places_,
                                 status_.value_or(Place{}),
                                 setup_ || settings_.generic,
                                 std::ranges::any_of(graph_.values, narrows)};
    for (const ValueId id : work_) add_step(target, id);
    place_barriers(plan_.steps);
    for (const ValueId id : graph_.inputs) plan_.inputs.push_back(places_[id]);
    for (const ValueId id : graph_.outputs) plan_.outputs.push_back(places_[id]);
    return std::move(plan_);
  }

 private:
  void choose_tilings() {
    std::map<kernels::Problem, kernels::Tiling> chosen;
    const int size = graph_.size();
    for (ValueId id = 0; id < size; ++id) {
      if (made_at_load(graph_[id]) != setup_ || graph_[id].primitive == Primitive::Input) continue;
      if (graph_[id].primitive == Primitive::Contraction) {
        const auto problem = kernels::Contraction(graph_, id).problem(symbols_, settings_.caps);
        if (!chosen.contains(problem)) chosen[problem] = settings_.choose(problem, settings_.caps);
        const kernels::Tiling& tiling = chosen[problem];
        const ValueId product = tiling.splits > 1 ? kernels::split_depth(graph_, id, tiling) : id;
        tilings_[product] = tiling;
        problems_[product] = problems_[id] = problem;
        if (product != id) work_.push_back(product);
      }
      if (graph_[id].primitive == Primitive::Sort) {
        std::ranges::copy(kernels::split_sort(graph_, id, symbols_), std::back_inserter(work_));
      }
      work_.push_back(id);
    }
    places_.resize(graph_.size());
    stage_.resize(graph_.size());
  }

  /// Few tensors are in flight at once, which keeps the memory for loading small.
  void schedule_in_order() {
    for (int i = 0; i < count(work_); ++i) stage_[work_[i]] = i + 1;
    last_stage_ = count(work_) + 1;
  }

  /// Each value comes as late as its readers allow. Branches then run side by side between one
  /// pair of barriers, and nothing is held for longer than it must be.
  void schedule_late() {
    std::vector<int> lead(graph_.size());
    const auto users = graph_.users();
    std::ranges::stable_partition(work_, [&](ValueId id) {
      const auto old = graph_[id].overwrites;
      return !old || !users[id].empty() ||
             !(graph_[*old].state || graph_[*old].primitive == Primitive::Input);
    });
    for (auto id = work_.rbegin(); id != work_.rend(); ++id) {
      std::vector<ValueId> before = graph_[*id].sources();
      if (const auto old = graph_[*id].overwrites)
        before.insert(before.end(), users[*old].begin(), users[*old].end());
      for (const ValueId other : before) {
        if (other != *id) lead[other] = std::max(lead[other], lead[*id] + 1);
      }
      last_stage_ = std::max(last_stage_, lead[*id] + 2);
    }
    for (const ValueId id : work_) stage_[id] = last_stage_ - 1 - lead[id];
    std::ranges::stable_sort(work_, {}, [&](ValueId id) { return stage_[id]; });
  }

  void place_memory() {
    constexpr int64_t kStatusBytes = 16;
    std::vector<Lifetime> lifetimes;
    if (!status_) lifetimes.push_back({{kStatusBytes}, 0, last_stage_});
    std::map<ValueId, int> lifetime_of;
    std::set<ValueId> direct;
    if (settings_.direct_ports && !setup_ && !has_few_bindings(settings_.caps)) {
      for (const ValueId id : choose_direct_ports(graph_, work_, symbols_)) {
        if (places_[id].region < 0) direct.insert(id);
      }
    }
    const auto touch = [&](ValueId id, int stage) {
      const ValueId owner = memory_owner(graph_, id);
      if (places_[owner].region >= 0 || direct.contains(owner)) return;
      const auto [entry, added] = lifetime_of.try_emplace(owner, count(lifetimes));
      if (added) lifetimes.push_back({need_of(graph_[owner], symbols_, settings_.caps), stage});
      lifetimes[entry->second].last = std::max(lifetimes[entry->second].last, stage);
    };
    for (const ValueId id : setup_ ? std::vector<ValueId>{} : graph_.inputs) touch(id, 0);
    for (const ValueId id : work_) {
      // A user's shader has no memory of its own.
      if (!graph_[id].custom) touch(id, stage_[id]);
      for (const ValueId source : graph_[id].sources()) {
        if (!graph_[source].custom) touch(source, stage_[id]);
      }
    }
    for (const ValueId id : setup_ ? std::vector<ValueId>{} : graph_.outputs)
      touch(id, last_stage_);

    const auto packed = pack_lifetimes(lifetimes, alignment_of(settings_.caps),
                                       region_limit(settings_.caps), plan_.regions);
    if (!status_) status_ = packed[0];
    for (const auto& [id, lifetime] : lifetime_of) places_[id] = packed[lifetime];
    for (const Region& region : std::span(plan_.regions).subspan(plan_.shared_regions))
      plan_.arena_bytes += region.bytes;
    plan_.peak_live_bytes = peak_bytes(lifetimes);
    for (const ValueId id : direct) {
      const Region region = need_of(graph_[id], symbols_, settings_.caps);
      places_[id] = {count(plan_.regions), 0, region.bytes};
      plan_.regions.push_back(region);
    }
    plan_.direct_ports = count(direct);
    for (const ValueId id : work_) places_[id] = places_[memory_owner(graph_, id)];
  }

  codegen::Dispatch generate(const codegen::Target& target, ValueId id) const {
    codegen::Shader shader(target, id, count(plan_.errors));
    switch (graph_[id].primitive) {
      case Primitive::Contraction:
        return kernels::product(std::move(shader), tilings_.at(id));
      case Primitive::Attention:
        return kernels::attention(std::move(shader));
      case Primitive::Scan:
        return kernels::scan(std::move(shader));
      case Primitive::Sort:
        return kernels::sort(std::move(shader));
      case Primitive::Custom:
        return kernels::custom(std::move(shader));
      case Primitive::Scatter:
        return kernels::scatter(std::move(shader));
      default:
        return kernels::needs_teams(shader) ? kernels::reduce(std::move(shader))
                                            : kernels::map(std::move(shader));
    }
  }

  void add_step(const codegen::Target& target, ValueId id) {
    const Value& value = graph_[id];
    if (value.primitive == Primitive::Memory) return;
    // A scatter into nothing still has indices to check.
    const bool scatters = value.primitive == Primitive::Scatter;
    if (target.bound(scatters ? value.inner[0] + 1 : value.numel()) <= 0) return;
    if (scatters && !value.inner[0].is(0) && value.inner[0].as_atom()->a.is(0)) return;
    Step& step = plan_.steps.emplace_back(Step{.origin = value.origin});
    if (problems_.contains(id)) step.problem = problems_.at(id);
    if (value.primitive == Primitive::Stored) {
      step.upload = value.bytes;
      step.dispatch = {.bindings = {{.place = places_[id], .writes = true}}, .label = "upload"};
      return;
    }
    step.dispatch =
        with_context([&] { return value.origin; }, [&] { return generate(target, id); });
    if (std::ranges::any_of(step.dispatch.bindings, &Binding::shared_status))
      plan_.status = status_;
    if (step.dispatch.may_overflow) plan_.errors.push_back(overflow_message(value));
  }

  Graph graph_;
  const Settings& settings_;
  std::span<const ir::Range> symbols_;
  bool setup_;
  std::vector<Place> places_;
  std::optional<Place> status_;
  std::vector<ValueId> work_;
  std::map<ValueId, kernels::Tiling> tilings_;
  std::map<ValueId, kernels::Problem> problems_;
  std::vector<int> stage_;  ///< inputs arrive at stage 0
  int last_stage_ = 1;      ///< when outputs leave
  Plan plan_;
};

}  // namespace

ValueId memory_owner(const Graph& graph, ValueId id) {
  while (graph[id].overwrites) id = *graph[id].overwrites;
  return id;
}

Weights place_weights(const Graph& graph, const Capabilities& caps) {
  // Buffers of moderate size are easier to find room for.
  const int64_t limit = std::min<int64_t>(region_limit(caps), 1 << 28);
  const int64_t alignment = alignment_of(caps);
  Weights weights{.places = std::vector<Place>(graph.size())};
  std::map<ValueId, Region> images;
  for (const Value& reader : graph.values) {
    if (made_at_load(reader)) continue;
    // The weights of one kernel go into one buffer, so that they can share a binding.
    std::vector<std::pair<ValueId, int64_t>> wanted;
    int64_t together = 0;
    for (const ValueId id : reader.sources()) {
      if (!made_at_load(graph[id]) || weights.places[id].region >= 0) continue;
      const Region need = need_of(graph[id], {}, caps);
      if (need.is_image()) {
        images.emplace(id, need);
        continue;
      }
      wanted.emplace_back(id, need.bytes);
      together += round_up(wanted.back().second, alignment);
    }
    for (const auto& [id, bytes] : wanted) {
      const int64_t room = together <= limit ? together : bytes;
      if (weights.regions.empty() ||
          round_up(weights.regions.back().bytes, alignment) + room > limit)
        weights.regions.emplace_back();
      together -= round_up(bytes, alignment);
      Region& region = weights.regions.back();
      const Place place{count(weights.regions) - 1, round_up(region.bytes, alignment), bytes};
      weights.places[id] = weights.places[memory_owner(graph, id)] = place;
      region.bytes = place.end();
    }
  }
  for (const auto& [id, region] : images) weights.add(id, region);
  return weights;
}

void Weights::add(ValueId id, const Region& region) {
  (id < 0 ? status.emplace() : places[id]) = {count(regions), 0, region.bytes};
  regions.push_back(region);
}

Plan plan_setup(const Graph& graph, const Weights& weights, const Settings& settings) {
  return Planner(graph, weights, graph.symbols, settings, true).run();
}

Plan plan_calls(const Graph& graph, const Weights& weights, std::span<const ir::Range> symbols,
                const Settings& settings) {
  return Planner(graph, weights, symbols, settings, false).run();
}

std::string to_string(const Plan& plan) {
  std::string text;
  for (int i = 0; i < count(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    text += fmt::format("{:4} {} {:<72} {}\n", i, step.barrier || i == 0 ? ' ' : '|',
                        step.dispatch.label, step.origin);
  }
  return text;
}

}  // namespace pumice::plan
