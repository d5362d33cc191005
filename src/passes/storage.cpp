// How each tensor is stored: the order of its axes, and buffer or texture.
#include <algorithm>
#include <cmath>

#include "ir/analysis.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// Inputs and outputs are row-major for callers, and a scatter shares memory with its base.
bool has_fixed_layout(const Value& value) {
  return value.pinned || value.overwrites || value.is<Input>();
}

/// Puts innermost the axis of the loaded tensor along which `var` walks, if there is one.
bool walk_contiguously(Value& source, const Expr& load, const Index& var) {
  for (int axis = source.rank() - 1; axis >= 0; --axis) {
    if (step_of(load->indices[axis], var) != 1) continue;
    // Heads that a matmul reads as one long row come just outside.
    std::ranges::stable_partition(source.layout.order, [&](int other) {
      const Index& coord = load->indices[other];
      return coord.is_constant() || !ir::bind(from_index(coord), var, 0).is(0);
    });
    std::erase(source.layout.order, axis);
    source.layout.order.push_back(axis);
    return true;
  }
  return false;
}

/// Gives a Map the order of the tensor that it mostly reads.
void inherit_order(const Graph& graph, Value& map) {
  const auto load = dominant_load(graph, map.body());
  if (!load) return;
  const Index address = graph.address(*load);
  std::vector<double> steps;
  for (const Index& axis : axes_of(map.sizes))
    steps.push_back(axis.is(0) ? HUGE_VAL : std::abs(mean_step_of(address, axis)));
  if (std::ranges::count(steps, 0.0) != 0) return;
  std::ranges::stable_sort(map.layout.order, std::greater{}, [&](int axis) { return steps[axis]; });
}

/// The variable that neighbouring lanes of a Map's kernel differ in.
Index lane_axis(const Value& map) {
  const Coords axes = pick(axes_of(map.sizes), map.layout.order);
  const auto inner =
      std::find_if(axes.rbegin(), axes.rend(), [](const Index& axis) { return !axis.is(0); });
  return inner == axes.rend() ? 0 : *inner;
}

/// That kernel writes no texels, and a tiled one would compute 16 rows for one.
bool may_be_matvec(const Value& value) {
  constexpr int64_t kFewRows = 8;
  const Matmul* matmul = value.as<Matmul>();
  return matmul != nullptr && product(pick(value.sizes, matmul->rows)).range().lo <= kFewRows;
}

}  // namespace

bool writes_texels(const Value& value) {
  if (value.is<Map>()) return has_only_windows(value.body());
  const Matmul* matmul = value.as<Matmul>();
  if (matmul == nullptr || matmul->paired_b || matmul->a->has_reduction ||
      item_size(value.stored) == 8)
    return false;
  const int inner = value.layout.order.back();
  return std::ranges::count(matmul->columns, inner) != 0 &&
         (matmul->columns.size() == 1 || value.sizes[inner].multiple_of(4));
}

void choose_layouts(Graph& graph) {
  // Matmuls have the first say, since they need their K contiguous: channels last.
  std::vector<bool> settled(graph.size());
  for (const Value& value : graph.values) {
    if (!value.is<Matmul>() || value.is_constant()) continue;
    for (const Expr& operand : value.multiplicands()) {
      const auto load = dominant_load(graph, operand);
      if (!load || settled[(*load)->value]) continue;
      Value& source = graph[(*load)->value];
      if (source.is_constant()) settled[(*load)->value] = true;
      // pack_weights leaves alone a stack of matrices that data chooses from.
      if (source.is<Stored>() && !source.pinned && !data_in((*load)->indices).empty())
        walk_contiguously(source, *load, value.as<Matmul>()->k);
      const bool flexible = source.is<Map>() || source.is<Concat>() || source.is<Attention>();
      if (source.is_constant() || !flexible || has_fixed_layout(source)) continue;
      settled[(*load)->value] = walk_contiguously(source, *load, value.as<Matmul>()->k);
    }
  }
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& map = graph[id];
    if (map.is<Concat>() && !settled[id] && !has_fixed_layout(map) && !map.is_made_at_load()) {
      // An axis along which the parts are 1 long stays outermost.
      const Part part = parts_of(graph, id).front();
      Value first{.primitive = Map{part.element}, .sizes = part.sizes, .layout = map.layout};
      inherit_order(graph, first);
      map.layout = first.layout;
    }
    if (!map.is<Map>() || map.is_made_at_load()) continue;
    if (!settled[id] && !has_fixed_layout(map)) inherit_order(graph, map);
    if (!has_only_windows(map.body())) continue;
    // The weights of a depthwise convolution, say, follow the channels that its lanes run along.
    const Index lanes = lane_axis(map);
    map.for_each_load([&](const Expr& load) {
      Value& source = graph[load->value];
      if (!source.is_constant() || settled[load->value] || has_fixed_layout(source)) return;
      settled[load->value] = !lanes.is(0) && walk_contiguously(source, load, lanes);
    });
  }
}

bool can_choose_storage(const Graph& graph, ValueId id, const std::vector<ValueId>& users) {
  bool in_calls = !graph[id].is_constant();
  for (const ValueId user : users) {
    if (graph[user].is<Custom>() || graph[user].overwrites == id) return false;
    in_calls |= !graph[user].is_made_at_load();
  }
  return in_calls;
}

void use_textures(Graph& graph, const Settings& settings) {
  const Capabilities& caps = settings.caps;
  std::vector<bool> crowded(graph.size());
  for (const Value& value : graph.values) {
    const std::vector<ValueId> sources = value.sources();
    for (int i = caps.sampled_images; i < count(sources); ++i) crowded[sources[i]] = true;
  }
  const auto users = graph.users();
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& value = graph[id];
    if (crowded[id] || value.rank() == 0 || !can_choose_storage(graph, id, users[id])) continue;
    if (value.stored != DType::Float32 && value.stored != DType::Float16) continue;
    // A weight that is pinned keeps its order, but no caller sees its memory.
    const bool movable =
        value.is_constant() ? is_matrix(value) && !value.overwrites : !has_fixed_layout(value);
    if (!movable || !(value.is<Stored>() || writes_texels(value))) continue;
    if (caps.prefers_textures && may_be_matvec(value)) continue;
    std::vector<int64_t> largest;
    for (const Index& size : value.sizes) largest.push_back(size.range().hi);
    value.layout =
        value.layout.as_texture(largest, texel_for(value.stored), caps).value_or(value.layout);
  }
}

}  // namespace pumice::passes
