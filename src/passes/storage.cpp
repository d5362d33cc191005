// How each tensor is stored: the order of its axes, its type, and buffer or texture.
#include <algorithm>
#include <cmath>

#include "ir/analysis.h"
#include "passes/passes.h"
#include "passes/precision.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// Inputs and outputs are row-major for callers, and a scatter shares memory with its base.
bool has_fixed_layout(const Value& value) {
  return value.pinned || value.overwrites || value.primitive == Primitive::Input;
}

/// Puts innermost the axis of the loaded tensor along which `var` walks, if there is one.
bool walk_contiguously(Value& source, const Expr& load, const Index& var) {
  for (int axis = source.rank() - 1; axis >= 0; --axis) {
    if (step_of(load->indices[axis], var) != 1) continue;
    // Heads that a product reads as one long row come just outside.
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
  const auto load = dominant_load(graph, map.body);
  if (!load) return;
  const Index address = graph.address(*load);
  std::vector<double> steps;
  for (const Index& axis : axes_of(map.sizes)) {
    steps.push_back(axis.is(0) ? HUGE_VAL : std::abs(mean_step_of(address, axis)));
  }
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

bool is_statistic(const Value& map) {
  return map.body->has_fold && !has_only_windows(map.body) &&
         product(pick(map.sizes, fold_axes(map).columns)).is(1);
}

/// A user's shader gets its tensors in the type and the layout that were asked for.
bool goes_to_user(const Graph& graph, const std::vector<ValueId>& users) {
  return std::ranges::any_of(users, [&](ValueId user) { return graph[user].custom != nullptr; });
}

bool only_at_load(const Graph& graph, const std::vector<ValueId>& users) {
  return std::ranges::all_of(users,
                             [&](ValueId id) { return graph[id].constant || graph[id].state; });
}

bool is_overwritten(const Graph& graph, ValueId id, const std::vector<ValueId>& users) {
  return std::ranges::any_of(users, [&](ValueId user) { return graph[user].overwrites == id; });
}

}  // namespace

bool writes_texels(const Value& value) {
  if (value.is_map()) return has_only_windows(value.body);
  if (value.primitive != Primitive::Contraction || item_size(value.stored) == 8) return false;
  const int inner = value.layout.order.back();
  return std::ranges::count(value.columns, inner) != 0 &&
         (value.columns.size() == 1 || value.sizes[inner].multiple_of(4));
}

void choose_layouts(Graph& graph) {
  // Products have the first say, since they need their depth contiguous: channels last.
  std::vector<bool> settled(graph.size());
  for (const Value& product : graph.values) {
    if (product.primitive != Primitive::Contraction || product.constant) continue;
    for (const Expr& factor : product.operands) {
      const auto load = dominant_load(graph, factor);
      if (!load || settled[(*load)->value]) continue;
      Value& source = graph[(*load)->value];
      if (source.constant) settled[(*load)->value] = true;
      const bool flexible = source.is_map() || source.primitive == Primitive::Attention;
      if (source.constant || !flexible || has_fixed_layout(source)) continue;
      settled[(*load)->value] = walk_contiguously(source, *load, product.inner[0]);
    }
  }
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& map = graph[id];
    if (!map.is_map() || map.constant || map.state) continue;
    if (!settled[id] && !has_fixed_layout(map)) inherit_order(graph, map);
    if (!has_only_windows(map.body)) continue;
    // The weights of a depthwise convolution, say, follow the channels that its lanes run along.
    const Index lanes = lane_axis(map);
    map.for_each_load([&](const Expr& load) {
      Value& source = graph[load->value];
      if (!source.constant || settled[load->value] || has_fixed_layout(source)) return;
      settled[load->value] = !lanes.is(0) && walk_contiguously(source, load, lanes);
    });
  }
}

void store_as_half(Graph& graph) {
  // Like autocast, this leaves alone what does not come from products and their weights, such as
  // masks and positions, and also biases and statistics, which are small and may be out of range.
  std::vector<bool> half(graph.size());
  const std::vector<Narrowing> allowed = allowed_narrowing(graph);
  const auto users = graph.users();
  const auto follows = [&](const Value& value) {
    return std::ranges::any_of(value.sources(), [&](ValueId source) { return half[source]; });
  };
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& value = graph[id];
    value.narrows_operands = allowed[id].operands;
    if (value.primitive == Primitive::Stored) {
      half[id] = is_matrix(value) && allowed[id].result;
    } else {
      half[id] =
          follows(value) || value.coding ||
          (value.primitive == Primitive::Contraction && value.operand_dtype != DType::Float16);
    }
    // A model with float16 of its own means the float32 that it has besides.
    half[id] = half[id] && is_float(value.dtype) && value.dtype != DType::Float16;
    if (!half[id] || !allowed[id].result || value.dtype != DType::Float32) continue;
    if (is_overwritten(graph, id, users[id]) || goes_to_user(graph, users[id])) continue;
    if (value.overwrites) {
      // A cache is as precise as what is written to it.
      Value& old = graph[*value.overwrites];
      if (value.primitive == Primitive::Scatter && value.function == nullptr && old.state &&
          follows({.body = value.operands[0]}))
        value.stored = old.stored = DType::Float16;
      continue;
    }
    if (value.constant ? only_at_load(graph, users[id]) : value.pinned) continue;
    if (value.primitive == Primitive::Scan || (value.is_map() && is_statistic(value))) continue;
    value.stored = DType::Float16;
  }
}

void use_textures(Graph& graph, const Capabilities& caps) {
  std::vector<bool> crowded(graph.size());
  for (const Value& value : graph.values) {
    const std::vector<ValueId> sources = value.sources();
    for (int i = caps.sampled_images; i < count(sources); ++i) crowded[sources[i]] = true;
  }
  const auto users = graph.users();
  for (ValueId id = 0; id < graph.size(); ++id) {
    Value& value = graph[id];
    if (crowded[id] || value.rank() == 0 || goes_to_user(graph, users[id])) continue;
    if (value.stored != DType::Float32 && value.stored != DType::Float16) continue;
    // A weight that is pinned keeps its order, but no caller sees its memory.
    const bool movable = value.constant
                             ? is_matrix(value) && !only_at_load(graph, users[id]) &&
                                   !value.overwrites && !is_overwritten(graph, id, users[id])
                             : !has_fixed_layout(value);
    if (!movable || !(value.primitive == Primitive::Stored || writes_texels(value))) continue;
    std::vector<int64_t> largest;
    for (const Index& size : value.sizes) largest.push_back(size.range().hi);
    value.layout =
        value.layout.as_texture(largest, texel_for(value.stored), caps).value_or(value.layout);
  }
}

}  // namespace pumice::passes
