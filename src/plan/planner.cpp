// From a graph to a Plan: tilings, the order of work, memory, shaders and barriers.
#include <algorithm>
#include <map>
#include <set>

#include "base/parallel.h"
#include "ir/analysis.h"
#include "kernels/gemm.h"
#include "kernels/kernels.h"
#include "plan/plan.h"

namespace pumice::plan {
namespace {

using ir::Graph;
using ir::Value;
using ir::ValueId;

bool narrows(const Value& value) {
  return value.is_narrowed() ||
         (value.precision() != nullptr && value.precision()->narrowed == DType::Float16);
}

std::string overflow_message(const Value& value) {
  return fmt::format(
      "{}: a value overflows float16, whose largest is {}; use precision=\"native\" in place of "
      "\"fp16\"",
      value.origin, ir::kLargestHalf);
}

class Planner {
 public:
  Planner(Graph graph, const GivenMemory& given, std::span<const ir::Range> symbols,
          const Settings& settings)
      : graph_(std::move(graph)),
        settings_(settings),
        symbols_(symbols),
        places_(graph_.size()),
        status_(given.status) {
    plan_.regions = given.regions;
    plan_.shared_regions = count(given.regions);
    plan_.errors = graph_.errors;
    for (ValueId id = 0; id < graph_.size(); ++id)
      if (const auto* resident = graph_[id].as<ir::Resident>()) places_[id] = resident->place;
    for (int i = 0; i < count(given.inputs); ++i) places_[graph_.inputs[i]] = given.inputs[i];
    for (int i = 0; i < count(given.outputs); ++i)
      places_[graph_.memory_owner(graph_.outputs[i])] = given.outputs[i];
  }

  Plan run() && {
    choose_tilings();
    loops_ = ir::loops_of(graph_);
    settings_.runs_once ? schedule_in_order() : schedule_late();
    place_memory();
    codegen::Target target{graph_,
                           settings_.caps,
                           symbols_,
                           places_,
                           status_.value_or(Place{}),
                           settings_.generic,
                           std::ranges::any_of(graph_.values, narrows),
                           settings_.tabled};
    for (const ValueId id : work_)
      if (producer_of(id) != id) target.side_outputs[producer_of(id)].push_back(id);
    codegen::Target generic = target;
    generic.generic = true;
    const std::set<ValueId> alike = parts_of_long_concats();
    for (const ValueId id : work_) add_step(alike.contains(id) ? generic : target, id);
    generate_all();
    if (settings_.ask) {
      fit_to_driver(plan_.steps, settings_, [&](int step, const codegen::Allowance& allowance) {
        return regenerate(step, allowance);
      });
    }
    place_barriers(plan_.steps);
    for (const ValueId id : graph_.inputs) plan_.inputs.push_back(places_[id]);
    for (const ValueId id : graph_.outputs) plan_.outputs.push_back(places_[id]);
    return std::move(plan_);
  }

 private:
  /// What it takes to generate a step again.
  struct Recipe {
    const codegen::Target* target;
    ValueId id;
    int overflow_error;
  };

  /// The value whose kernel writes this one.
  ValueId producer_of(ValueId id) const {
    const auto* side = graph_[id].as<ir::SideOutput>();
    return side != nullptr ? side->producer->value : id;
  }

  /// They tend to differ only in their offsets.
  std::set<ValueId> parts_of_long_concats() const {
    std::set<ValueId> parts;
    for (const Value& value : graph_.values) {
      const auto* concat = value.as<ir::Concat>();
      if (concat == nullptr || count(concat->parts) <= ir::kFewParts) continue;
      for (const ir::Expr& part : concat->parts) parts.insert(part->value);
    }
    return parts;
  }

  void choose_tilings() {
    std::map<kernels::Problem, kernels::Tiling> chosen;
    const int size = graph_.size();
    for (ValueId id = 0; id < size; ++id) {
      if (graph_[id].is<ir::Resident>() || graph_[id].is<ir::Input>()) continue;
      if (graph_[id].is<ir::Matmul>()) {
        const auto problem = kernels::Gemm(graph_, id).problem(symbols_, settings_.caps);
        if (!chosen.contains(problem)) chosen[problem] = settings_.choose(problem, settings_.caps);
        const kernels::Tiling& tiling = chosen[problem];
        const ValueId matmul = tiling.splits > 1 ? kernels::split_k(graph_, id, tiling) : id;
        tilings_[matmul] = tiling;
        problems_[matmul] = problems_[id] = problem;
        if (matmul != id) work_.push_back(matmul);
      }
      if (graph_[id].is<ir::Sort>())
        std::ranges::copy(kernels::split_sort(graph_, id, symbols_), std::back_inserter(work_));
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
             !(graph_[*old].is_state() || graph_[*old].is<ir::Input>());
    });
    for (auto id = work_.rbegin(); id != work_.rend(); ++id) {
      std::vector<ValueId> before = graph_[*id].sources();
      if (const auto old = graph_[*id].overwrites; old && !graph_[*id].layout.placed)
        before.insert(before.end(), users[*old].begin(), users[*old].end());
      for (const ValueId other : before) {
        // The whole body of a loop has one stage.
        const int gap = producer_of(*id) == *id && loops_[other] < 0 ? 1 : 0;
        if (other != *id) lead[other] = std::max(lead[other], lead[*id] + gap);
      }
      last_stage_ = std::max(last_stage_, lead[*id] + 2);
    }
    for (const ValueId id : work_) stage_[id] = last_stage_ - 1 - lead[id];
    advance_new_state(users);
    advance_cache_writes(users);
    std::vector<int> depth(graph_.size());
    for (const ValueId id : work_)
      for (const ValueId source : loops_[id] >= 0 ? graph_[id].sources() : std::vector<ValueId>{})
        depth[id] = std::max(depth[id], depth[source] + 1);
    std::ranges::stable_sort(
        work_, {}, [&](ValueId id) { return std::tuple(stage_[id], loops_[id], depth[id]); });
  }

  /// What is only copied to state at the end would keep all that it reads until then.
  void advance_new_state(const std::vector<std::vector<ValueId>>& users) {
    for (const ValueId update : graph_.updates) {
      const std::optional<ValueId> id = graph_[update].is<ir::Map>() && users[update].empty()
                                            ? copied_by(graph_[update])
                                            : std::nullopt;
      if (!id || users[*id].size() > 1 || graph_[*id].overwrites) continue;
      stage_[*id] = 1;
      for (const ValueId source : graph_[*id].sources())
        stage_[*id] = std::max(stage_[*id], stage_[source] + 1);
    }
  }

  /// Beside other work they take no time. Rows past the end of a sequence count for nothing, so it
  /// does no harm if the call fails later.
  void advance_cache_writes(const std::vector<std::vector<ValueId>>& users) {
    for (const ValueId id : graph_.updates) {
      const auto old = graph_[id].overwrites;
      if (!old || graph_[*old].role != ir::Role::GrowingState || !users[id].empty()) continue;
      std::vector<ValueId> before = graph_[id].sources();
      before.insert(before.end(), users[*old].begin(), users[*old].end());
      std::erase(before, id);
      stage_[id] = 1;
      for (const ValueId other : before) stage_[id] = std::max(stage_[id], stage_[other] + 1);
    }
  }

  std::optional<ValueId> copied_by(const Value& map) const {
    const ir::Expr body = map.body();
    if (body->op != ir::Op::Load || !graph_[body->value].is<ir::Map>()) return {};
    return body->value;
  }

  void place_memory() {
    constexpr int64_t kStatusBytes = 16;
    std::vector<Lifetime> lifetimes;
    if (!status_) lifetimes.push_back({{kStatusBytes}, 0, last_stage_});
    std::map<ValueId, int> lifetime_of;
    std::map<ValueId, Lifetime> direct;
    for (const ValueId id : choose_direct_ports(graph_, work_, symbols_, settings_))
      if (places_[id].region < 0) direct[id].first = last_stage_;
    const auto touch = [&](ValueId id, int stage) {
      const ValueId owner = graph_.memory_owner(id);
      if (places_[owner].region >= 0) return;
      if (const auto port = direct.find(owner); port != direct.end()) {
        port->second.first = std::min(port->second.first, stage);
        port->second.last = std::max(port->second.last, stage);
        return;
      }
      const auto [entry, added] = lifetime_of.try_emplace(owner, count(lifetimes));
      if (added) lifetimes.push_back({region_of(graph_[owner], symbols_, settings_.caps), stage});
      lifetimes[entry->second].last = std::max(lifetimes[entry->second].last, stage);
    };
    for (const ValueId id : graph_.inputs) touch(id, 0);
    for (const ValueId id : work_) {
      // A user's shader has no memory of its own.
      if (!graph_[id].is<ir::Custom>()) touch(id, stage_[producer_of(id)]);
      for (const ValueId source : graph_[id].sources())
        if (!graph_[source].is<ir::Custom>()) touch(source, stage_[id]);
    }
    for (const ValueId id : graph_.outputs) touch(id, last_stage_);

    const auto packed = pack_lifetimes(lifetimes, alignment_of(settings_.caps),
                                       region_limit(settings_.caps), plan_.regions);
    if (!status_) status_ = packed[0];
    for (const auto& [id, lifetime] : lifetime_of) places_[id] = packed[lifetime];
    for (const Region& region : std::span(plan_.regions).subspan(plan_.shared_regions))
      plan_.arena_bytes += region.bytes;
    plan_.peak_live_bytes = peak_bytes(lifetimes);
    place_direct_ports(direct);
    for (const ValueId id : work_) places_[id] = places_[graph_.memory_owner(id)];
  }

  /// Temporaries whose lifetimes do not meet share a port.
  void place_direct_ports(const std::map<ValueId, Lifetime>& direct) {
    const bool share = settings_.direct_ports == DirectPorts::Temporaries;
    const int first = count(plan_.regions);
    std::vector<int> busy_until;
    for (const auto& [id, lifetime] : direct) {
      const auto free = std::ranges::find_if(
          busy_until, [&, start = lifetime.first](int stage) { return stage < start; });
      const int port = share ? static_cast<int>(free - busy_until.begin()) : count(busy_until);
      if (port == count(busy_until)) {
        busy_until.emplace_back();
        plan_.regions.emplace_back();
        plan_.port_bytes.emplace_back();
      }
      busy_until[port] = lifetime.last;
      places_[id] = {first + port, 0, region_of(graph_[id], symbols_, settings_.caps).bytes};
      int64_t& most = plan_.regions[first + port].bytes;
      most = std::max(most, places_[id].bytes);
      plan_.port_bytes[port] =
          max(plan_.port_bytes[port], graph_[id].numel() * item_size(graph_[id].stored));
    }
    plan_.direct_ports = count(busy_until);
  }

  /// A matmul's step has its tiling already.
  codegen::Dispatch dispatch_for(codegen::Shader shader, Step& step) const {
    const Value& value = shader.value();
    if (value.is<ir::Matmul>())
      return kernels::matmul(std::move(shader), std::get<kernels::Tiling>(step.tile));
    if (value.is<ir::Attention>()) {
      return kernels::attention(std::move(shader), [&](const auto&... asked) {
        return step.tile.emplace<kernels::AttentionTile>(settings_.choose_attention(asked...));
      });
    }
    if (value.is<ir::AttentionGradient>()) return kernels::attention_gradient(std::move(shader));
    if (value.is<ir::LinearRecurrence>()) return kernels::linear_recurrence(std::move(shader));
    if (value.is<ir::Custom>()) return kernels::custom(std::move(shader));
    const bool by_rows = value.is<ir::Map>() && kernels::needs_threads_per_row(shader);
    auto* kernel = by_rows ? kernels::reduce : kernels::map;
    if (value.is<ir::Scan>()) kernel = kernels::scan;
    if (value.is<ir::Sort>()) kernel = kernels::sort;
    if (value.is<ir::Fourier>()) kernel = kernels::fourier;
    if (value.is<ir::Suppression>()) kernel = kernels::suppression;
    if (value.is<ir::Scatter>()) kernel = kernels::scatter;
    codegen::Dispatch dispatch = kernel(std::move(shader));
    dispatch.work = work_of(value, by_rows, symbols_);
    return dispatch;
  }

  void generate(const Recipe& recipe, const codegen::Allowance& allowance, Step& step) const {
    const Value& value = graph_[recipe.id];
    const auto make = [&](bool in_pieces) {
      codegen::Shader shader(*recipe.target, recipe.id, recipe.overflow_error, allowance);
      if (in_pieces) shader.allow_pieces();
      step.dispatch = dispatch_for(std::move(shader), step);
    };
    with_context([&] { return value.origin; },
                 [&] {
                   make(false);
                   if (!step.dispatch.grid && work_of(step) > settings_.caps.flops_per_submission)
                     make(true);
                 });
  }

  /// A language model has hundreds of steps, and its callers wait for each new plan.
  void generate_all() {
    constexpr int kStepsOfThread = 32;
    parallel_for(
        count(plan_.steps),
        [&](int i) {
          if (!plan_.steps[i].upload)
            generate(recipes_[i], {settings_.caps.registers}, plan_.steps[i]);
        },
        count(plan_.steps) / kStepsOfThread);
    for (int i = 0; i < count(plan_.steps); ++i) note_errors(recipes_[i], plan_.steps[i]);
  }

  void note_errors(const Recipe& recipe, const Step& step) {
    if (std::ranges::any_of(step.dispatch.bindings, &Binding::shared_status))
      plan_.status = status_;
    if (!step.dispatch.may_overflow) return;
    plan_.errors.resize(std::max(count(plan_.errors), recipe.overflow_error + 1));
    plan_.errors[recipe.overflow_error] = overflow_message(graph_[recipe.id]);
  }

  std::optional<Step> regenerate(int index, const codegen::Allowance& allowance) {
    Step step = plan_.steps[index];
    if (auto* tiling = std::get_if<kernels::Tiling>(&step.tile)) {
      if (settings_.tuned) return {};
      const auto [found, added] = leaner_.try_emplace({*step.problem, allowance.registers});
      if (added) {
        found->second = kernels::tiling_within(allowance.registers, *step.problem, tiling->splits,
                                               settings_.caps);
      }
      if (!found->second) return {};
      *tiling = *found->second;
    }
    generate(recipes_[index], allowance, step);
    note_errors(recipes_[index], step);
    return step;
  }

  void add_step(const codegen::Target& target, ValueId id) {
    const Value& value = graph_[id];
    if (value.is<ir::Uninitialized>() || value.is<ir::SideOutput>() || value.is<ir::Concat>() ||
        value.is<ir::Carried>() || value.is<ir::Recurrence>())
      return;
    // A scatter into nothing still has indices to check.
    const auto* scatter = value.as<ir::Scatter>();
    if (target.bound(scatter != nullptr ? extent_of(scatter->point) : value.numel()) <= 0) return;
    Step& step = plan_.steps.emplace_back(Step{.origin = value.origin, .loop = loops_[id]});
    recipes_.push_back({&target, id, count(graph_.errors) + count(recipes_)});
    if (step.loop >= 0) step.rounds = extent_of(graph_[step.loop].as<ir::Recurrence>()->step);
    step.most_bytes = target.bound(value.numel() * item_size(value.stored));
    for (const ValueId source : step.loop >= 0 ? value.sources() : std::vector<ValueId>{})
      if (graph_[source].is_constant())
        step.most_bytes = std::max(step.most_bytes, places_[source].bytes);
    if (problems_.contains(id)) step.problem = problems_.at(id);
    if (const auto* stored = value.as<ir::Stored>()) {
      step.upload = stored->bytes;
      step.dispatch = {.bindings = {{.place = places_[id], .writes = true}}, .label = "upload"};
      return;
    }
    if (tilings_.contains(id)) step.tile = tilings_.at(id);
  }

  Graph graph_;
  std::vector<Recipe> recipes_;  ///< by step
  std::map<std::tuple<kernels::Problem, int>, std::optional<kernels::Tiling>> leaner_;
  const Settings& settings_;
  std::span<const ir::Range> symbols_;
  std::vector<Place> places_;
  std::optional<Place> status_;
  std::vector<ValueId> work_;
  std::vector<ValueId> loops_;
  std::map<ValueId, kernels::Tiling> tilings_;
  std::map<ValueId, kernels::Problem> problems_;
  std::vector<int> stage_;  ///< inputs arrive at stage 0
  int last_stage_ = 1;      ///< when outputs leave
  Plan plan_;
};

}  // namespace

int64_t alignment_of(const Capabilities& caps) {
  constexpr int64_t kCacheLine = 128;
  return std::max(caps.binding_alignment, kCacheLine);
}

bool has_few_bindings(const Capabilities& caps) {
  constexpr int kPlenty = 16;
  return caps.storage_buffers < kPlenty;
}

int64_t region_limit(const Capabilities& caps) {
  return has_few_bindings(caps) ? std::min(caps.binding_bytes, caps.allocation_bytes)
                                : caps.allocation_bytes;
}

Region region_of(const Value& value, std::span<const ir::Range> symbols, const Capabilities& caps) {
  return with_context(
      [&] { return value.origin; },
      [&] { return ir::region_for(value.layout, value.stored, value.sizes, symbols, caps); });
}

Place GivenMemory::add(const Region& region) {
  regions.push_back(region);
  return {count(regions) - 1, 0, region.bytes};
}

Plan make_plan(Graph graph, const GivenMemory& given, std::span<const ir::Range> symbols,
               const Settings& settings) {
  return Planner(std::move(graph), given, symbols, settings).run();
}

}  // namespace pumice::plan
