// Elementwise work, windows, and scatters.
#include "ir/analysis.h"
#include "kernels/kernels.h"
#include "kernels/row_reducer.h"

namespace pumice::kernels {

using codegen::Lane;

namespace {

/// How many neighbours one invocation computes.
int64_t lanes_for(const Shader& shader) {
  const ir::Value& value = shader.value();
  if (value.layout.is_texture()) return value.layout.per_texel();
  if (!ir::has_only_windows(value.body())) return 1;
  const auto width = static_cast<int64_t>(item_size(value.stored));
  const int64_t per_word = std::max<int64_t>(4 / width, 1);
  int64_t lanes =
      value.is_made_at_load() || (shader.caps().compiles_slowly && value.body()->has_reduction)
          ? per_word
          : std::min<int64_t>(16 / width, 8);
  // Wide vectors save instructions, but a small tensor needs its threads more.
  constexpr int64_t kBusyThreads = 512;
  const int64_t elements = shader.target().bound(value.numel());
  while (lanes > per_word && elements / lanes < shader.caps().multiprocessors * kBusyThreads)
    lanes /= 2;
  lanes = std::max(lanes >> shader.allowance().refusals / 2, per_word);
  while (!value.numel().multiple_of(lanes)) lanes /= 2;
  return lanes;
}

/// Whether its windows, unrolled, take more registers than there are.
bool has_too_many_taps(const Shader& shader) {
  constexpr int64_t kMostLoads = 200;
  int64_t loads = 0;
  for (const Expr& window : ir::reductions_of(shader.value().body())) {
    const int64_t taps = ir::has_only_windows(window) ? ir::reduction_extent(window).value() : 0;
    ir::for_each_node(window,
                      [&](const Expr& node) { loads += node->op == ir::Op::Load ? taps : 0; });
  }
  return shader.allowance().refusals > 0 || (!shader.caps().fitted && loads > kMostLoads);
}

/// All lanes go through one loop, and so still share their vectors.
void loop_over_windows(Shader& shader, Hook& hook, std::vector<Lane>& lanes) {
  std::vector<Expr> bodies;
  for (const Lane& lane : lanes)
    bodies.push_back(guard(lane.valid, lane.value, ir::constant(0, lane.value->dtype)));
  bodies =
      RowReducer(shader, hook, 1, 1).with_reductions_done(bodies, [](const Expr&) { return true; });
  for (int i = 0; i < count(lanes); ++i) lanes[i].value = bodies[i];
}

Dispatch finish(Shader shader, const Index& items, std::string label) {
  const int threads = default_threads(shader.caps());
  shader.define("ITEMS", shader.uniform(items));
  Dispatch dispatch = std::move(shader).finish("map", threads, ceil_div(items, threads));
  dispatch.label = std::move(label);
  return dispatch;
}

/// The axis along which a large Map reads neighbours, if it writes them along another.
std::optional<int> transposed_axis(const Shader& shader, int64_t side) {
  constexpr int kLight = 24;
  constexpr int64_t kLongEdge = 256;
  constexpr int64_t kBusyThreads = 256;
  const ir::Value& value = shader.value();
  if (value.layout.is_texture() || value.rank() < 2 || value.body()->has_reduction ||
      value.is_constant() || ir::cost(value.body()) > kLight ||
      shader.target().bound(value.numel()) <
          shader.caps().multiprocessors * kBusyThreads * side * side)
    return {};
  const auto load = ir::dominant_load(shader.graph(), value.body());
  const int inner = value.layout.order.back();
  if (!load || shader.graph()[(*load)->value].layout.is_texture() ||
      !value.sizes[inner].multiple_of(side))
    return {};
  const Index address = shader.graph().address(*load);
  const ir::Coords axes = ir::axes_of(value.sizes);
  if (std::abs(ir::step_of(address, axes[inner])) < side) return {};
  for (int axis = 0; axis < value.rank(); ++axis)
    if ((value.sizes[axis].multiple_of(side) || ir::provably_le(kLongEdge, value.sizes[axis])) &&
        ir::step_of(address, axes[axis]) == 1)
      return axis;
  return {};
}

/// Each invocation turns a square over, so that both its loads and its stores are vectors.
/// Neighbouring invocations make up a patch of squares, which takes whole cache lines on both
/// sides.
Dispatch transposing_map(Shader shader, int across, int64_t side) {
  const ir::Value& value = shader.value();
  const int along = value.layout.order.back();
  const auto patch_side = [&](int axis, int64_t most) {
    while (most > 1 && shader.target().bound(value.sizes[axis]) <= most / 2 * side) most /= 2;
    return most;
  };
  const ir::Shape patch{patch_side(across, 32), patch_side(along, 4)};
  ir::Shape patches = value.sizes;
  patches[across] = ceil_div(patches[across], patch[0] * side);
  patches[along] = ceil_div(patches[along], patch[1] * side);
  const Index items = ir::product(patches) * ir::product(patch);
  Hook hook(shader, "void compute(int item)");
  const Index item = hook.variable("item", items);
  const ir::Coords within = ir::unflatten(item % ir::product(patch), patch);
  ir::Coords corner = value.layout.coords_at(patches, item / ir::product(patch));
  corner[across] = (corner[across] * patch[0] + within[0]) * side;
  corner[along] = (corner[along] * patch[1] + within[1]) * side;
  std::vector<Lane> lanes;
  for (int64_t i = 0; i < side * side; ++i) {
    ir::Coords coords = corner;
    coords[across] = coords[across] + i / side;
    coords[along] = coords[along] + i % side;
    const Index& line = value.sizes[across].multiple_of(side) ? corner[across] : coords[across];
    const ir::Expr valid =
        ir::less(line, value.sizes[across]) & ir::less(corner[along], value.sizes[along]);
    lanes.push_back({coords, ir::at(value.body(), coords), valid});
  }
  hook.store(lanes);
  hook.finish();
  return finish(std::move(shader), items,
                fmt::format("map {} in squares of {}", ir::to_string(value.sizes), side));
}

}  // namespace

Dispatch map(Shader shader) {
  const ir::Value& value = shader.value();
  for (const int64_t side : {8, 4}) {
    if ((side == 8 && item_size(value.stored) > 2) || side > 8 >> shader.allowance().refusals)
      continue;
    if (const auto axis = transposed_axis(shader, side))
      return transposing_map(std::move(shader), *axis, side);
  }
  const int64_t width = lanes_for(shader);
  const Index items = ir::product(value.layout.padded(value.sizes)) / width;
  Hook hook(shader, "void compute(int item)");
  const Index item = hook.variable("item", items);
  std::vector<Lane> lanes;
  for (int64_t i = 0; i < width; ++i) {
    const ir::Coords coords = value.layout.coords_at(value.sizes, item * width + i);
    Lane& lane = lanes.emplace_back(coords, ir::at(value.body(), coords));
    if (value.layout.is_texture() && i > 0) {
      const int packed = value.layout.order.back();
      lane.valid = ir::less(coords[packed], value.sizes[packed]);
    }
  }
  if (has_too_many_taps(shader)) loop_over_windows(shader, hook, lanes);
  hook.store(lanes);
  hook.finish();
  return finish(std::move(shader), items,
                fmt::format("{} {} x{}", value.body()->has_reduction ? "window" : "map",
                            ir::to_string(value.sizes), width));
}

Dispatch scatter(Shader shader) {
  const ir::Value& value = shader.value();
  const ir::Scatter& op = *value.as<ir::Scatter>();
  const Index items = extent_of(op.point);
  Hook hook(shader, "void compute(int item)");
  const Index item = hook.variable("item", items);
  Lane lane{.value = ir::bind(op.element, op.point, item),
            .valid = ir::bind(op.valid, op.point, item)};
  for (int axis = 0; axis < value.rank(); ++axis) {
    lane.coords.push_back(
        ir::to_index(ir::bind(op.target[axis], op.point, item), value.sizes[axis]));
  }
  if (op.combine != nullptr)
    hook.combine(lane, *op.combine);
  else
    hook.store({lane});
  hook.finish();
  return finish(std::move(shader), items,
                fmt::format("scatter {} into {}", items, ir::to_string(value.sizes)));
}

}  // namespace pumice::kernels
