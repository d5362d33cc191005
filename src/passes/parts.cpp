// Parts that are computed where they belong in their whole, so that joining them costs nothing.
#include <algorithm>
#include <numeric>
#include <set>

#include "ir/analysis.h"
#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

constexpr int64_t kPartAlignment = 8;

/// The layout that makes a tensor a part. `coords` are the part's, in terms of the tensor's axes.
ir::Layout placed(const Value& whole, const Part& part, Coords coords,
                  const std::vector<int>& order) {
  coords[part.axis] = coords[part.axis] + part.start;
  return {.order = order, .placed = whole.layout.address(whole.sizes, coords)};
}

class Placer {
 public:
  explicit Placer(const Graph& graph) : graph_(graph), users_(graph.users()) {
    for (const Value& value : graph.values) {
      if (!value.is<Concat>()) continue;
      std::set<ValueId> seen;
      value.for_each_expr([&](const Expr& part) {
        for (const ValueId id : sources_of(part))
          if (!seen.insert(id).second) repeated_.insert(id);
      });
    }
  }

  /// The layout in which the source of a part is that part, if its kernel and readers lose nothing.
  std::optional<ir::Layout> layout_for(const Part& part) const {
    const Value& whole = graph_[part.whole];
    if (part.element->op != Op::Load) return {};
    const ValueId id = part.element->value;
    const Value& source = graph_[id];
    const bool alone = users_[id].size() == 1 && !repeated_.contains(id);
    if (!(source.is<Map>() || source.precision() != nullptr) || source.pinned ||
        source.overwrites || source.layout.is_texture() || source.stored != whole.stored ||
        source.role != whole.role || is_changed(id) || std::ranges::count(graph_.outputs, id) != 0)
      return {};
    if (!alone && (is_changed(part.whole) ||
                   (whole.is<Concat>() && count(whole.as<Concat>()->parts) > kFewParts)))
      return {};
    // Where two versions take turns, the second step overwrites the initial one.
    if (!alone && whole.is<Carried>() && whole.sizes[0].is(2) && !uses_step(source)) return {};
    if (uses_var(part.start, kStepVar) && !uses_step(source)) return {};
    const auto inverse = invert(part.element->indices, part.sizes, source.sizes);
    if (!inverse) return {};
    ir::Layout layout = placed(whole, part, *inverse, source.layout.order);
    return keeps_vectors(source, *layout.placed) ? std::optional(layout) : std::nullopt;
  }

  /// The part's element, with a Map that only it reads put in.
  Expr fused_element(const Part& part) const {
    if (part.element->op != Op::Load) return part.element;
    const Value& source = graph_[part.element->value];
    const bool fuses = source.is<Map>() && !source.pinned && !source.overwrites &&
                       !source.body()->has_reduction && users_[part.element->value].size() == 1 &&
                       source.role == graph_[part.whole].role;
    return fuses ? at(source.body(), part.element->indices) : part.element;
  }

  bool is_changed(ValueId id) const {
    return std::ranges::any_of(users_[id], [&](ValueId user) {
      return graph_[user].is<Custom>() ||
             (graph_[user].overwrites == id && !graph_[id].is<Carried>());
    });
  }

 private:
  static bool keeps_vectors(const Value& source, const Index& address) {
    const Coords axes = pick(axes_of(source.sizes), source.layout.order);
    const auto inner =
        std::find_if(axes.rbegin(), axes.rend(), [](const Index& axis) { return !axis.is(0); });
    if (inner == axes.rend()) return true;
    const Index size = extent_of(*inner);
    const Index start = address - *inner;
    return !uses_var(start, inner->as_atom()->id) &&
           start.multiple_of(std::gcd(kPartAlignment, std::gcd(size.terms_gcd(), size.offset())));
  }

  const Graph& graph_;
  std::vector<std::vector<ValueId>> users_;
  std::set<ValueId> repeated_;  ///< in several parts of one whole
};

/// Where along `axis` a choice changes from one tensor to the next, if that is what it is.
std::optional<Index> seam_of(const Expr& choice, const Index& axis) {
  if (choice->op != Op::Guard || choice->args[0]->op != Op::Negative || axis.is(0)) return {};
  const Index seam = axis - choice->args[0]->indices[0];
  return seam.varies() ? std::nullopt : std::optional(seam);
}

/// Adds the parts that `expr` has from `start` to before `end`.
void take_apart(const Value& map, const Expr& expr, const Index& start, const Index& end,
                Concat& concat) {
  const auto seam = seam_of(expr, axes_of(map.sizes)[concat.axis]);
  if (seam && provably_le(start, *seam) && provably_le(*seam, end)) {
    take_apart(map, expr->args[1], start, *seam, concat);
    return take_apart(map, expr->args[2], *seam, end, concat);
  }
  Shape sizes = map.sizes;
  sizes[concat.axis] = concat.lengths.emplace_back(end - start);
  Coords coords = axes_of(sizes);
  coords[concat.axis] = coords[concat.axis] + start;
  concat.parts.push_back(at(expr, coords));
}

std::optional<Concat> as_concat(const Value& map) {
  if (!map.is<Map>() || map.overwrites || map.layout.is_texture() || map.body()->has_reduction)
    return {};
  for (int axis = 0; axis < map.rank(); ++axis) {
    Concat concat{.axis = axis};
    if (seam_of(map.body(), axes_of(map.sizes)[axis]))
      take_apart(map, map.body(), 0, map.sizes[axis], concat);
    if (count(concat.parts) > 1) return concat;
  }
  return {};
}

}  // namespace

void find_concats(Graph& graph, const Settings& settings) {
  // A dispatch takes as long as copying this many elements.
  constexpr int64_t kDispatchElements = 1 << 19;
  std::optional<Placer> placer;
  std::vector<ValueId> loops;
  std::set<ValueId> taken;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const auto concat = as_concat(graph[id]);
    if (!concat) continue;
    if (!placer) {
      placer.emplace(graph);
      loops = loops_of(graph);
    }
    if (loops[id] >= 0 || placer->is_changed(id)) continue;
    const Primitive map = std::exchange(graph[id].primitive, *concat);
    std::set<ValueId> sources;
    int64_t saved = kDispatchElements;
    for (const Part& part : parts_of(graph, id)) {
      const bool in_place = placer->layout_for(part) && !taken.contains(part.element->value) &&
                            sources.insert(part.element->value).second;
      saved +=
          in_place ? upper_bound(product(part.sizes), settings.size_class) : -kDispatchElements;
    }
    if (sources.empty() || saved <= 0)
      graph[id].primitive = map;
    else
      taken.merge(sources);
  }
}

void place_parts(Graph& graph) {
  const auto has_parts = [](const Value& value) {
    return value.is<Concat>() || value.is<Carried>() || value.is<Recurrence>();
  };
  if (std::ranges::none_of(graph.values, has_parts)) return;
  const Placer placer(graph);
  const int size = graph.size();
  for (ValueId id = 0; id < size; ++id) {
    if (!has_parts(graph[id])) continue;
    if (!graph[id].is<Recurrence>()) {
      Value memory = graph[id];
      memory.primitive = Uninitialized{};
      const ValueId owner = graph.add(std::move(memory));
      graph[owner].stored = graph[id].stored;
      graph[id].overwrites = owner;
    }
    std::vector<Expr> done;
    for (const Part& part : parts_of(graph, id)) {
      auto layout = placer.layout_for(part);
      const ValueId source = layout ? part.element->value : graph.size();
      if (!layout) {
        const Value& whole = graph[part.whole];
        layout = placed(whole, part, axes_of(part.sizes), whole.layout.order);
        graph.add({.primitive = Map{placer.fused_element(part)},
                   .dtype = whole.dtype,
                   .sizes = part.sizes,
                   .role = whole.role,
                   .origin = whole.origin});
        graph[source].stored = graph[part.whole].stored;
      }
      Value& value = graph[source];
      value.layout = *layout;
      value.overwrites = part.whole == id ? graph[id].overwrites : part.whole;
      value.pinned = true;
      done.push_back(load(source, value.dtype, Coords(value.rank())));
    }
    if (auto* concat = graph[id].as<Concat>()) concat->parts = done;
    if (auto* carried = graph[id].as<Carried>()) carried->initial = done[0];
    if (auto* loop = graph[id].as<Recurrence>()) loop->next = done;
  }
  graph.compact();
}

}  // namespace pumice::passes
