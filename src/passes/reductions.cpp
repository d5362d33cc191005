// Long reductions. One kernel gives each row to one workgroup at most, so few rows leave the GPU
// idle. They get a first stage, which reduces parts of the rows along memory.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

constexpr int64_t kVector = 8;

int64_t power_of_two_above(int64_t value) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<int64_t>(value, 1))));
}

const Index& var_of(const Expr& reduction) { return reduction->indices[0]; }

Expr is_finite(const Expr& x) { return call(fn::abs, {x}) < HUGE_VAL; }
Expr finite_or_zero(const Expr& x) { return where(is_finite(x), x, constant(0, x->dtype)); }

/// The digits of a reduction's variable, from the outermost in memory to the innermost.
struct Walk {
  Shape sizes;  ///< as the variable has them
  std::vector<int> order;
  std::vector<int64_t> steps;  ///< in memory, by digit

  Walk(const Graph& graph, const Expr& reduction, const Expr& load)
      : sizes(digits_of(var_of(reduction), load)),
        order(ir::Layout::row_major(count(sizes)).order) {
    Coords digits;
    for (const Index& size : sizes)
      digits.push_back(Index::var(graph.next_var + count(digits), size));
    const Index address = graph.address(ir::bind(load, var_of(reduction), flatten(digits, sizes)));
    for (const Index& digit : digits) steps.push_back(std::abs(step_of(address, digit)));
    std::ranges::stable_sort(order, std::greater{}, [&](int digit) { return steps[digit]; });
  }

  /// The variable's value at the `position`-th element in memory.
  Index at(const Index& position) const {
    Coords digits(sizes.size());
    spread(position, sizes, order, digits);
    return flatten(digits, sizes);
  }
};

Expr along_memory(Graph& graph, const Expr& body) {
  return rewrite(body, [&](const Expr& node) -> std::optional<Expr> {
    if (node->op != Op::Reduce || provably_le(reduction_extent(node), kWindowExtent)) return {};
    // That of a reduction within this one does not count.
    std::optional<Expr> load;
    for_each_node(node->args[0], [&](const Expr& one) {
      if (one->op == Op::Load && uses_var(one, var_of(node).as_atom()->id) &&
          (!load || typical(graph[one->value].numel()) > typical(graph[(*load)->value].numel())))
        load = one;
    });
    if (!load) return {};
    const Walk walk(graph, node, *load);
    if (std::ranges::is_sorted(walk.order)) return {};
    const Index var = graph.new_var(reduction_extent(node));
    return reduce(*node->function, var, ir::bind(node->args[0], var_of(node), walk.at(var)),
                  node->args[1]);
  });
}

/// If a reduction adds up (x - center)^2, where the center is the same for all x, returns these
/// two.
std::optional<std::pair<Expr, Expr>> as_deviations(const Expr& reduction) {
  const Expr& square = reduction->args[0];
  if (reduction->function != &fn::add || !is_float(reduction->dtype) || square->op != Op::Call ||
      square->function != &fn::mul || !square->args[0].same(square->args[1]))
    return {};
  const Expr& apart = square->args[0];
  if (apart->op != Op::Call || apart->function != &fn::sub || apart->args[0]->has_reduction ||
      uses_var(apart->args[1], var_of(reduction).as_atom()->id))
    return {};
  return std::pair(apart->args[0], apart->args[1]);
}

/// What a first stage would read of each element. It is empty if that needs another reduction
/// first.
Expr element_of(const Expr& reduction) {
  if (const auto deviations = as_deviations(reduction)) return deviations->first;
  return reduction->args[0]->has_reduction ? Expr() : reduction->args[0];
}

/// How a row is cut up. Its elements are `outer` runs of `inner`, which the first stage leaves
/// apart.
struct Cut {
  Index outer;
  Index inner = 1;
  int64_t parts = 1;
  /// Parts take the runs in turn, so that neighbouring threads read neighbouring memory. Otherwise
  /// each is one stretch.
  bool interleaved = false;
  std::vector<int> order;  ///< of the Map's axes, then the inner axis and that of the parts

  Index length() const {
    return interleaved ? ceil_div(outer, parts) : ceil_div(outer, parts * kVector) * kVector;
  }
  Index run(const Index& part, const Index& step) const {
    return interleaved ? step * parts + part : part * length() + step;
  }
  /// How many runs a part has.
  Index runs(const Index& part) const {
    return interleaved ? ceil_div(outer - part, parts)
                       : min(max(outer - part * length(), 0), length());
  }
};

class Splitter {
 public:
  Splitter(Graph& graph, const Settings& settings) : graph_(graph), settings_(settings) {}

  void run() {
    // From the end, so that a mean finds its sums in the first stage of its variance.
    for (ValueId id = 0; id < graph_.size(); ++id) open_.push_back(id);
    const int size = graph_.size();
    while (!open_.empty()) {
      const ValueId id = open_.back();
      open_.pop_back();
      if (!graph_[id].is<Map>() || has_only_windows(graph_[id].body())) continue;
      Value map = graph_[id];
      map.set_body(along_memory(graph_, map.body()));
      first_new_var_ = graph_.next_var;
      bool split = false;
      while (split_once(map, split)) split = true;
      if (split) open_.push_back(id);
      graph_[id] = std::move(map);
    }
    if (graph_.size() > size) graph_.compact();
  }

 private:
  int64_t bound(const Index& size) const { return upper_bound(size, settings_.size_class); }
  bool is_second_stage(const Expr& reduction) const {
    return var_of(reduction).as_atom()->id >= first_new_var_;
  }

  /// Nothing if one kernel does better. `forced` is for rows whose first reductions were split.
  std::optional<Cut> cut_for(const Value& map, const Expr& reduction, bool forced) const {
    constexpr int64_t kLongRun = 64;
    constexpr int64_t kRowThreads = 512;
    constexpr int64_t kManyRounds = 24;
    constexpr int64_t kShortestStretch = 2048;
    constexpr int64_t kFewestRuns = 16;
    constexpr int64_t kManyElements = 1 << 21;
    const int64_t multiprocessors = settings_.caps.multiprocessors;
    const ReductionAxes axes = reduction_axes(map);
    const int64_t rows = bound(product(pick(map.sizes, axes.rows)));
    const int64_t length = bound(reduction_extent(reduction));
    const auto load = dominant_load(graph_, element_of(reduction));
    if (!load || rows <= 0 || length < 4 * kLongRun) return {};
    const int64_t passes =
        count(reductions_of(map.body())) + (product(pick(map.sizes, axes.columns)).is(1) ? 0 : 1);

    const Walk walk(graph_, reduction, *load);
    const Index address = graph_.address(*load);
    std::vector<double> steps;
    for (const Index& axis : axes_of(map.sizes)) {
      const double step = axis.is(0) ? 0 : std::abs(mean_step_of(address, axis));
      steps.push_back(step == 0 ? HUGE_VAL : step);
    }
    const double nearest_row = steps.empty() ? HUGE_VAL : std::ranges::min(steps);
    Cut cut{.outer = 1};
    double outer_step = 0;
    for (int digit = count(walk.sizes) - 1; digit >= 0; --digit) {
      const auto step = static_cast<double>(walk.steps[digit]);
      if (outer_step == 0 && step > nearest_row) outer_step = step;
      Index& size = outer_step == 0 ? cut.inner : cut.outer;
      size = size * walk.sizes[digit];
    }
    const int64_t vector = vector_along(graph_, *load, var_of(reduction),
                                        16 / static_cast<int64_t>(std::max<std::size_t>(
                                                 item_size(graph_[(*load)->value].stored), 2)));
    const bool is_long = forced || length * passes >= kManyRounds * kRowThreads * vector;
    if (bound(cut.inner) >= kLongRun || cut.outer.is(1)) {
      const int64_t filling = power_of_two_above(ceil_div(8 * multiprocessors, rows));
      cut = {.outer = reduction_extent(reduction),
             .parts = std::clamp(filling, power_of_two_above(length / kShortestStretch) / 8,
                                 power_of_two_above(length / kShortestStretch) / 2)};
      if (!is_long || rows >= multiprocessors) return {};
    } else {
      const int64_t across = rows * bound(cut.inner);
      cut.interleaved = true;
      const int64_t most = power_of_two_above(bound(cut.outer) / kFewestRuns);
      cut.parts = std::clamp(power_of_two_above(ceil_div(multiprocessors * 192 * kVector, across)),
                             most / 16, most);
      const bool is_large = rows * length >= kManyElements;
      if ((!is_long && !is_large) || across >= multiprocessors * 32 * kVector) return {};
    }
    if (cut.parts < 2) return {};
    steps.insert(steps.end(), {0, outer_step});
    cut.order = ir::Layout::row_major(count(steps)).order;
    std::ranges::stable_sort(cut.order, std::greater{}, [&](int axis) { return steps[axis]; });
    return cut;
  }

  /// The results for each part, which one kernel computes side by side.
  class FirstStage {
   public:
    FirstStage(Graph& graph, const Value& map, Cut cut)
        : cut_(std::move(cut)),
          sizes_(map.sizes),
          step_(graph.new_var(cut_.length())),
          again_(graph.new_var(cut_.length())) {
      for (const int axis : reduction_axes(map).columns) sizes_[axis] = 1;
      sizes_.insert(sizes_.end(), {cut_.inner, cut_.parts});
    }

    const Shape& sizes() const { return sizes_; }

    Expr partial(const Function& function, const Index& var, const Expr& element,
                 const Expr& identity) const {
      return reduce(function, step_, at_step(var, element, step_, identity), identity);
    }

    /// The squares of the distances from a part's own mean, in one pass over memory. `sum` is the
    /// part's sum. It is NaN only if an element is.
    Expr squares(const Index& var, const Expr& element, const Expr& sum) const {
      const Expr zero = constant(0, element->dtype);
      const Expr runs = from_index(max(cut_.runs(axes_of(sizes_).back()), 1), element->dtype);
      const auto at = [&](const Index& step) { return at_step(var, element, step, zero); };
      const auto from = [&](const Index& step, const Expr& origin) {
        return where(exists(step), at(step) - origin, zero);
      };
      // A stretch stays in the registers of its workgroup.
      if (!cut_.interleaved) {
        const Expr apart = from(again_, finite_or_zero(sum / runs));
        return reduce(fn::add, again_, apart * apart, zero);
      }
      // Distances from a typical element, the median of three, do not cancel as those from zero
      // would.
      const Expr median = maximum(minimum(at(0), at(1)), minimum(maximum(at(0), at(1)), at(2)));
      const Expr apart = from(step_, finite_or_zero(median));
      const Expr total = reduce(fn::add, step_, apart, zero);
      const Expr all = reduce(fn::add, step_, apart * apart, zero);
      return maximum(all - finite_or_zero(total * (total / runs)), 0);
    }

    /// Equal for equal results, whichever first stage has them.
    std::uint64_t key_of(const Expr& partial) const {
      const Index alike = Index::var(kFirstInnerVar - 2, extent_of(step_));
      const Expr same = ir::bind(ir::bind(partial, step_, alike), again_,
                                 Index::var(kFirstInnerVar - 3, extent_of(step_)));
      return hash_mix(same->hash, flatten(axes_of(sizes_), sizes_).hash());
    }

   private:
    Index run(const Index& step) const { return cut_.run(axes_of(sizes_).back(), step); }
    Expr exists(const Index& step) const { return less(run(step), cut_.outer); }
    Expr at_step(const Index& var, const Expr& element, const Index& step,
                 const Expr& otherwise) const {
      const Index inner = axes_of(sizes_)[sizes_.size() - 2];
      return guard(exists(step), ir::bind(element, var, run(step) * cut_.inner + inner), otherwise);
    }

    Cut cut_;
    Shape sizes_;
    Index step_;
    Index again_;  ///< for a reduction around another
  };

  /// Adds the kernel for those of `partials` that none has yet, and returns a load of each.
  std::vector<Expr> computed(const Value& map, const FirstStage& stage, const Cut& cut,
                             const std::vector<Expr>& partials) {
    Value value{.dtype = partials[0]->dtype,
                .sizes = stage.sizes(),
                .role = map.role,
                .origin = map.origin + " (first stage)",
                .layout = {.order = cut.order}};
    Coords at = axes_of(value.sizes);
    std::vector<Expr> fresh;
    std::vector<Expr> loads;
    for (const Expr& partial : partials) {
      Coords column = at;
      column.emplace_back(count(fresh));
      const auto [entry, added] =
          known_.try_emplace(stage.key_of(partial), load(graph_.size(), value.dtype, column));
      if (added) fresh.push_back(partial);
      loads.push_back(entry->second);
    }
    if (fresh.empty()) return loads;
    value.layout.order.insert(value.layout.order.begin(), value.rank());
    value.sizes.emplace_back(count(fresh));
    Expr body = fresh.back();
    for (int i = count(fresh) - 2; i >= 0; --i)
      body = where(less(axes_of(value.sizes).back(), i + 1), fresh[i], body);
    value.primitive = Map{body};
    graph_.add(std::move(value));
    return loads;
  }

  /// Splits those of the Map's reductions that wait for no other.
  bool split_once(Value& map, bool forced) {
    std::vector<Expr> ready = independent_reductions(map.body());
    std::erase_if(ready, [&](const Expr& one) { return is_second_stage(one) || !element_of(one); });
    if (ready.empty()) return false;
    const Expr longest =
        std::ranges::max(ready, {}, [&](const Expr& one) { return bound(reduction_extent(one)); });
    const auto cut = cut_for(map, longest, forced);
    if (!cut) return false;
    std::erase_if(ready, [&](const Expr& one) {
      return reduction_extent(one) != reduction_extent(longest) || one->dtype != longest->dtype;
    });

    const FirstStage stage(graph_, map, *cut);
    std::vector<Expr> partials;
    for (const Expr& one : ready) {
      partials.push_back(stage.partial(*one->function, var_of(one), element_of(one), one->args[1]));
      if (as_deviations(one))
        partials.push_back(stage.squares(var_of(one), element_of(one), partials.back()));
    }
    std::vector<Expr> loads = computed(map, stage, *cut, partials);
    // The outer ones go first, since they have the inner ones in their centers.
    for (auto one = ready.rbegin(); one != ready.rend(); ++one) {
      const Index var = graph_.new_var(cut->inner * cut->parts);
      Coords coords = axes_of(map.sizes);
      coords.insert(coords.end(), {var % cut->inner, var / cut->inner});
      const auto take = [&] {
        const Expr last = at(loads.back(), coords);
        loads.pop_back();
        return last;
      };
      Expr element = take();
      if (const auto deviations = as_deviations(*one)) {
        const Expr runs = from_index(cut->runs(coords.back()), element->dtype);
        const Expr mean = take() / maximum(runs, 1);
        const Expr& center = deviations->second;
        // Infinities of both signs have no mean, and are infinitely far from a finite center.
        const Expr apart =
            where(call(fn::is_nan, {mean}) & is_finite(center), center, mean) - center;
        element = element + where(runs > 0, runs * apart * apart, constant(0, element->dtype));
      }
      map.set_body(
          replace(map.body(), *one, reduce(*(*one)->function, var, element, (*one)->args[1])));
    }
    outline_statistics(map);
    return true;
  }

  /// What is the same all along a row becomes a Map of its own, unless that is all there is.
  void outline_statistics(Value& map) {
    const ReductionAxes axes = reduction_axes(map);
    std::vector<int> foreign = axes.columns;
    for (const Expr& reduction : reductions_of(map.body()))
      if (!is_second_stage(reduction)) foreign.push_back(var_of(reduction).as_atom()->id);
    std::vector<Expr> statistics;
    std::set<std::uint64_t> seen;
    for (std::vector<Expr> open{map.body()}; !open.empty();) {
      const Expr node = open.back();
      open.pop_back();
      if (!node->has_reduction || !seen.insert(node->hash).second) continue;
      if (std::ranges::none_of(foreign, [&](int id) { return uses_var(node, id); })) {
        statistics.push_back(node);
        continue;
      }
      open.insert(open.end(), node->args.begin(),
                  node->op == Op::Guard ? node->args.begin() + 1 : node->args.end());
      for (const Index& index : node->indices)
        for_each_atom(index, [&](const Atom& atom) {
          if (atom.data) open.emplace_back(atom.data);
        });
    }
    std::ranges::stable_sort(statistics, std::greater{},
                             [](const Expr& node) { return node->depth; });
    for (const Expr& statistic : statistics) {
      if (statistic.same(map.body()) && product(pick(map.sizes, axes.columns)).is(1)) return;
      auto [value, at] = outline(statistic, pick(axes_of(map.sizes), axes.rows));
      value.role = map.role;
      value.origin = map.origin;
      open_.push_back(graph_.add(std::move(value)));
      map.set_body(replace(map.body(), statistic, load(open_.back(), statistic->dtype, at)));
    }
  }

  Graph& graph_;
  const Settings& settings_;
  std::vector<ValueId> open_;
  std::map<std::uint64_t, Expr> known_;  ///< the loads of partial results
  int first_new_var_ = 0;
};

}  // namespace

void split_reductions(Graph& graph, const Settings& settings) { Splitter(graph, settings).run(); }

}  // namespace pumice::passes
