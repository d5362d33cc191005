#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/kernels.h"

namespace pumice::kernels {

namespace {

/// With keys of 8 bytes and their positions this takes 13 KiB and 128 threads, which every device
/// has.
constexpr int64_t kLongestRun = 1024;
constexpr int64_t kFewestSlots = 512;
constexpr int64_t kKeysPerThread = 8;
constexpr int64_t kMergedAtOnce = 4;
/// Counting does more work than a network, but waits less. That pays while the GPU is not full.
constexpr int64_t kLongestCounted = 256;

Expr precedes(const Expr& a, const Expr& b) {
  if (!is_float(a->dtype)) return a < b;
  return (a < b) | (ir::call(ir::fn::is_nan, {b}) & ~ir::call(ir::fn::is_nan, {a}));
}

/// Defines the hooks, and returns the number of rows.
Index define_hooks(Shader& shader) {
  const ir::Value& value = shader.value();
  const ir::Sort& op = *value.as<ir::Sort>();
  const int axis = op.axis;
  const DType dtype = op.key->dtype;
  std::vector<int> others = value.layout.order;
  std::erase(others, axis);
  Index rows = ir::product(ir::pick(value.sizes, others));
  const auto coords_in = [&](Hook& hook) {
    ir::Coords coords(value.rank());
    ir::spread(hook.variable("row", rows), value.sizes, others, coords);
    coords[axis] = hook.variable("place", value.sizes[axis]);
    return coords;
  };
  shader.define("TYPE", shader.type(dtype));
  shader.define("ROWS", shader.uniform(rows));
  shader.define("LENGTH", shader.uniform(value.sizes[axis]));

  Hook key(shader, "TYPE key(int row, int place)");
  key.finish(key.value(ir::at(op.key, coords_in(key))));
  Hook order(shader, "bool precedes(TYPE a, TYPE b)");
  const Expr a = order.named("a", dtype);
  const Expr b = order.named("b", dtype);
  order.finish(order.value(op.descending ? precedes(b, a) : precedes(a, b)));
  Hook store(shader, "void store(int row, int place, int position)");
  store.store({{coords_in(store), ir::cast(store.named("position", DType::Int32), value.dtype)}});
  store.finish();
  if (op.earlier) {
    Hook earlier(shader, "int position_at(int row, int place)");
    earlier.finish(earlier.value(ir::at(op.earlier, coords_in(earlier))));
  }
  return rows;
}

}  // namespace

std::vector<ir::ValueId> split_sort(ir::Graph& graph, ir::ValueId id,
                                    std::span<const ir::Range> symbols) {
  const int axis = graph[id].as<ir::Sort>()->axis;
  const Expr key = graph[id].as<ir::Sort>()->key;
  const int64_t length = ir::upper_bound(graph[id].sizes[axis], symbols);
  std::vector<ir::ValueId> stages;
  for (int64_t run = kLongestRun; run < length; run *= kMergedAtOnce) {
    ir::Value stage = graph[id];
    stage.dtype = DType::Int32;
    stage.pinned = false;
    stage.overwrites.reset();
    const ir::ValueId positions = stages.emplace_back(graph.add(stage));
    // With the keys in the order so far, neighbouring threads search neighbouring memory.
    ir::Coords at = ir::axes_of(stage.sizes);
    at[axis] = ir::to_index(graph.element(positions), stage.sizes[axis]);
    stage.primitive = ir::Map{ir::at(key, at)};
    stage.dtype = key->op == ir::Op::Load ? graph[key->value].stored : key->dtype;
    stages.push_back(graph.add(std::move(stage)));
    graph[id].as<ir::Sort>()->key = graph.element(stages.back());
    graph[id].as<ir::Sort>()->earlier = graph.element(positions);
    graph[id].as<ir::Sort>()->run = run;
  }
  return stages;
}

Dispatch sort(Shader shader) {
  const ir::Value& value = shader.value();
  const ir::Sort& op = *value.as<ir::Sort>();
  const Index& length = value.sizes[op.axis];
  const Index rows = define_hooks(shader);
  if (op.earlier) {
    const int64_t run = op.run;
    const int threads = default_threads(shader.caps());
    shader.define("RUN", shader.uniform(run));
    shader.define("WAYS", kMergedAtOnce);
    Dispatch dispatch =
        std::move(shader).finish("sort_merge", threads, ceil_div(value.numel(), threads));
    dispatch.label = fmt::format("merge {} x {}, runs of {}", rows, length, run);
    return dispatch;
  }
  const auto longest = static_cast<std::uint64_t>(shader.target().bound(length));
  const int64_t run = std::min(static_cast<int64_t>(std::bit_ceil(longest)), kLongestRun);
  const int64_t most_threads = std::bit_floor<unsigned>(shader.caps().invocations);
  if (run <= std::min(kLongestCounted, most_threads) &&
      shader.target().bound(rows) <= shader.caps().multiprocessors) {
    const auto threads =
        static_cast<int>(std::clamp(run * run / kKeysPerThread, run, most_threads));
    shader.define("RUN", run);
    Dispatch dispatch = std::move(shader).finish("sort_counting", threads, rows);
    dispatch.label = fmt::format("sort {} x {}, by counting", rows, length);
    return dispatch;
  }
  const int64_t slots = std::max(run, kFewestSlots);
  const auto threads = static_cast<int>(slots / kKeysPerThread);
  const DType dtype = op.key->dtype;
  const Expr greatest = is_float(dtype) ? ir::constant(NAN, dtype) : ir::highest(dtype);
  Hook last(shader, "TYPE last_key()");
  last.finish(last.value(op.descending ? ir::lowest(dtype) : greatest));
  shader.define("RUN", run);
  shader.define("SLOTS", slots);
  Dispatch dispatch = std::move(shader).finish("sort", threads,
                                               ceil_div(rows * ceil_div(length, run), slots / run));
  dispatch.label = fmt::format("sort {} x {}, runs of {}", rows, length, run);
  return dispatch;
}

}  // namespace pumice::kernels
