// For graphs whose inputs and outputs stay in their callers' own memory.
#include <algorithm>
#include <set>

#include "passes/inlining.h"
#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// The destination's texture for a value that has its elements in the same order, if the value's
/// axes are the destination's too.
std::optional<ir::Layout> texture_for(const Value& value, const Destination& to) {
  const int added = count(to.sizes) - value.rank();
  if (added < 0 || value.rank() == 0) return {};
  Shape sizes = pick(value.sizes, value.layout.order);
  sizes.insert(sizes.begin(), added, 1);
  if (sizes != to.sizes) return {};
  ir::Layout layout = to.layout;
  layout.order = value.layout.order;
  layout.directions.resize(value.rank());
  for (int i = 0; i < value.rank(); ++i)
    layout.directions[layout.order[i]] = to.layout.directions[added + i];
  return layout;
}

/// Whether each element reads the old contents only where it will itself be written.
bool can_overwrite(const Graph& graph, ValueId id, ValueId old) {
  const Value& value = graph[id];
  const std::vector<Expr> loads = loads_of(value, old);
  if (value.is<Concat>()) return false;
  if (loads.empty()) return true;
  if (!value.is<Map>() || value.body()->has_reduction || graph[old].layout.is_texture())
    return false;
  const Index own = graph.address(graph.element(id));
  return std::ranges::all_of(loads, [&](const Expr& load) { return graph.address(load) == own; });
}

bool writes_directly(Graph& graph, ValueId id, const Destination& to, std::optional<ValueId> old,
                     bool alone) {
  Value& value = graph[id];
  if (old && !(alone && graph.users()[id].empty() && can_overwrite(graph, id, *old))) return false;
  if (to.layout.is_texture()) {
    const auto texture = texture_for(value, to);
    if (!texture || !writes_texels(value) || !graph.users()[id].empty()) return false;
    value.layout = *texture;
  }
  value.overwrites = old;
  return true;
}

/// Lowering copies a tensor, scatters into the copy, and copies that back. Where nothing else
/// looks, the scatter can go straight to the tensor, and is returned.
std::optional<ValueId> scatter_in_place(Graph& graph, ValueId output, ValueId old) {
  const auto scatter = original_of(graph, graph[output]);
  if (!scatter || !graph[*scatter].is<Scatter>()) return {};
  const ValueId copy = graph[*scatter].overwrites.value();
  const auto users = graph.users();
  const auto is_apart = [&](ValueId id) {
    return users[id].size() == 1 && !graph[id].layout.is_texture() &&
           graph[id].layout.order == graph[old].layout.order;
  };
  if (original_of(graph, graph[copy]) != old || !users[output].empty() ||
      !std::ranges::all_of(std::array{old, copy, *scatter}, is_apart))
    return {};
  graph[*scatter].overwrites = old;
  return scatter;
}

}  // namespace

void place_outputs(Graph& graph, const Settings& settings) {
  const auto overwrites = [](const Destination& to) { return to.input.has_value(); };
  const bool alone =
      !settings.may_alias && std::ranges::count_if(settings.destinations, overwrites) == 1;
  for (int i = 0; i < count(settings.destinations); ++i) {
    const Destination& to = settings.destinations[i];
    const ValueId id = graph.outputs[i];
    const auto old = to.input ? std::optional(graph.inputs[*to.input]) : std::nullopt;
    if (const auto scatter = old && alone ? scatter_in_place(graph, id, *old) : std::nullopt) {
      graph.outputs[i] = *scatter;
      continue;
    }
    if (writes_directly(graph, id, to, old, alone)) continue;
    const Value& value = graph[id];
    const Coords at = value.layout.coords_at(value.sizes, flatten(axes_of(to.sizes), to.sizes));
    graph.outputs[i] = graph.add({.primitive = Map{load(id, value.dtype, at)},
                                  .dtype = value.dtype,
                                  .sizes = to.sizes,
                                  .overwrites = old,
                                  .pinned = true,
                                  .origin = value.origin,
                                  .layout = to.layout});
  }
  graph.compact();
}

void overwrite_inputs(Graph& graph, const Settings& settings) {
  const auto users = graph.users();
  const int first = count(graph.outputs) - count(settings.mutated_inputs);
  for (int i = 0; i < count(settings.mutated_inputs); ++i) {
    const ValueId id = graph.outputs[first + i];
    const ValueId old = graph.inputs[settings.mutated_inputs[i]];
    // The planner keeps the order of the values, but for the updates that nothing reads. It puts
    // those last, so one of them must not be left with an input that is gone.
    const auto comes_later = [&](ValueId reader) {
      const bool is_last = users[reader].empty() && graph[reader].pinned;
      return reader != id && (users[id].empty() ? reader > id && is_last : reader > id || is_last);
    };
    if (graph[id].is<Map>() && !graph[id].overwrites && can_overwrite(graph, id, old) &&
        std::ranges::none_of(users[old], comes_later))
      graph[id].overwrites = old;
  }
}

void gather_ports(Graph& graph, const Settings& settings) {
  const Capabilities& caps = settings.caps;
  constexpr int kMostBindings = 64;
  const int buffers = std::min(caps.storage_buffers, kMostBindings);
  const int images = std::min(caps.sampled_images, kMostBindings);
  std::set<ValueId> ports(graph.inputs.begin(), graph.inputs.end());
  ports.insert(graph.outputs.begin(), graph.outputs.end());
  std::set<ValueId> wholes;
  for (const ValueId id : graph.outputs) wholes.insert(graph.memory_owner(id));
  const int size = graph.size();
  std::vector<Expr> copies(size);
  for (ValueId id = 0; id < size; ++id) {
    if (graph[id].is<Custom>() || graph[id].is<Concat>()) continue;
    std::set<ValueId> crowd;
    std::set<int> regions;  // The graph's own tensors share a binding for each; -1 is the arena.
    graph[id].for_each_load([&](const Expr& load) {
      const Resident* resident = graph[load->value].as<Resident>();
      if (ports.contains(load->value) ||
          (graph[load->value].layout.placed && wholes.contains(graph.memory_owner(load->value))))
        crowd.insert(load->value);
      else
        regions.insert(resident != nullptr ? resident->place.region : -1);
    });
    const auto textures = std::ranges::count_if(
        crowd, [&](ValueId source) { return graph[source].layout.is_texture(); });
    const auto needed = count(crowd) - textures + count(regions) +
                        (graph[id].layout.is_texture() ? 0 : 1) + (graph[id].has_checks() ? 1 : 0);
    if (needed <= buffers && textures <= images) continue;
    for (const ValueId source : crowd) {
      if (copies[source]) continue;
      copies[source] = graph.element(graph.add({.primitive = Map{graph.element(source)},
                                                .dtype = graph[source].dtype,
                                                .sizes = graph[source].sizes,
                                                .origin = graph[id].origin}));
    }
    inline_loads(graph[id], copies);
  }
  graph.compact();
}

}  // namespace pumice::passes
