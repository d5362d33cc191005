// Maps whose reductions are done by several threads per row.
#include <algorithm>
#include <bit>

#include "ir/analysis.h"
#include "kernels/row_reducer.h"

namespace pumice::kernels {

namespace {

constexpr int64_t kBusyThreads = 1024;

int64_t power_of_two_above(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

struct ReductionShape {
  ir::ReductionAxes axes;
  Index rows;
  Index columns;
  int64_t longest = 0;     ///< of the reductions
  bool along_row = false;  ///< whether memory runs along the reductions, not across the rows
  int64_t vector = 1;      ///< along the reductions
  int64_t lanes = 1;       ///< neighbouring rows that one thread has

  explicit ReductionShape(const Shader& shader)
      : axes(ir::reduction_axes(shader.value())),
        rows(ir::product(ir::pick(shader.value().sizes, axes.rows))),
        columns(ir::product(ir::pick(shader.value().sizes, axes.columns))) {
    for (const Expr& reduction : ir::reductions_of(shader.value().body())) {
      const int64_t extent = shader.target().bound(ir::reduction_extent(reduction));
      if (extent <= longest) continue;
      longest = extent;
      read(shader, reduction);
    }
  }

 private:
  void read(const Shader& shader, const Expr& reduction) {
    const ir::Graph& graph = shader.graph();
    const Index& var = reduction->indices[0];
    const auto load = ir::dominant_load(graph, reduction->args[0]);
    along_row = !load || std::abs(ir::step_of(graph.address(*load), var)) <= 1;
    const auto width = load ? item_size(graph[(*load)->value].stored) : 4;
    const int64_t most = std::min<int64_t>(16 / static_cast<int64_t>(width), 8);
    vector = along_row ? most : 1;
    while (!ir::reduction_extent(reduction).multiple_of(vector)) vector /= 2;
    lanes = 1;
    if (along_row) return;
    const Index row = Index::var(graph.next_var + 1, rows);
    ir::Coords coords = ir::axes_of(shader.value().sizes);
    ir::spread(row, shader.value().sizes, axes.rows, coords);
    lanes = ir::vector_along(graph, ir::at(*load, coords), row,
                             shader.caps().compiles_slowly ? 2 : most);
  }
};

void define_compute(Shader& shader, const ReductionShape& shape, int64_t size) {
  const ir::Value& value = shader.value();
  Hook hook(shader, "void compute(int row, int row_thread, bool active_row)");
  RowReducer reducer(shader, hook, size, shape.vector, shader.caps().shared_bytes >= 32 << 10);
  const Index first = hook.variable("row", shape.rows / shape.lanes) * shape.lanes;
  std::vector<ir::Coords> rows(shape.lanes, ir::axes_of(value.sizes));
  std::vector<Expr> bodies;
  for (ir::Coords& coords : rows) {
    ir::spread(first + count(bodies), value.sizes, shape.axes.rows, coords);
    bodies.push_back(ir::at(value.body(), coords));
  }
  // With few rows nothing hides the wait for memory.
  if (shape.lanes == 1 &&
      shader.target().bound(shape.rows) <= 16LL * shader.caps().multiprocessors) {
    reducer.load_ahead(bodies[0], shape.columns, [&](const Expr& load, const Index& position) {
      ir::Coords at = rows[0];
      ir::spread(position, value.sizes, shape.axes.columns, at);
      return ir::at(load, at);
    });
  }
  bodies = reducer.with_reductions_done(bodies, [](const Expr&) { return true; });

  const Expr active = hook.named("active_row", DType::Bool);
  reducer.share_out(shape.columns, [&](const ir::Coords& positions, const Expr& valid) {
    std::vector<codegen::Lane> lanes;
    for (int i = 0; i < count(rows); ++i) {
      for (const Index& position : positions) {
        ir::Coords at = rows[i];
        ir::spread(position, value.sizes, shape.axes.columns, at);
        lanes.push_back(
            {at, reducer.with_loaded(ir::at(bodies[i], at), shape.columns), active & valid});
      }
    }
    hook.store(lanes);
  });
  hook.finish();
}

/// Wide subgroups need fewer barriers. Narrow ones leave a thread more registers, and waste no
/// lanes on a short row.
int subgroup_for(const Shader& shader, int64_t vectors) {
  constexpr int kUsualRegisters = 64;
  const Capabilities& caps = shader.caps();
  int size = caps.widest_subgroup;
  while (size > caps.subgroup && (shader.allowance().refusals > 0 || size / 2 >= vectors ||
                                  caps.pressure(kUsualRegisters, size) > caps.registers))
    size /= 2;
  return size;
}

}  // namespace

bool needs_threads_per_row(const Shader& shader) {
  const ir::Value& value = shader.value();
  if (value.layout.is_texture() || ir::independent_reductions(value.body()).empty()) return false;
  const ReductionShape shape(shader);
  constexpr int64_t kShortReduction = 16;
  if (!shape.columns.is(1))
    return shape.longest > kShortReduction ||
           shape.longest * 2 >= shader.target().bound(shape.columns);
  if (shape.longest <= kShortReduction) return false;
  if (!ir::has_only_windows(value.body())) return true;
  return shader.target().bound(shape.rows) < shader.caps().multiprocessors * kBusyThreads / 16;
}

Dispatch reduce(Shader shader) {
  ReductionShape shape(shader);
  const Capabilities& caps = shader.caps();
  const int64_t vectors =
      ceil_div(std::max(shape.longest, shader.target().bound(shape.columns)), shape.vector);
  // Wide loads keep the GPU busy with fewer threads, but then these must have some loads each.
  constexpr int64_t kFewLoads = 8;
  constexpr int64_t kSide = 16;
  const int64_t few_threads = caps.multiprocessors * kBusyThreads / 8;
  const int64_t sharers = std::clamp<int64_t>(vectors / kFewLoads, 1, 2 * kSide);
  while (shape.lanes > 1 && shader.target().bound(shape.rows) / shape.lanes * sharers < few_threads)
    shape.lanes /= 2;
  shape.lanes = std::max<int64_t>(shape.lanes >> (shader.allowance().refusals / 2), 1);
  const int64_t rows = std::max<int64_t>(shader.target().bound(shape.rows) / shape.lanes, 1);

  const int subgroup = subgroup_for(shader, vectors);

  // Enough threads to fill the GPU, and for a contiguous row also enough to keep it in registers.
  int64_t row_threads = power_of_two_above(
      ceil_div(std::max(caps.multiprocessors * kBusyThreads / shape.lanes, few_threads), rows));
  if (shape.along_row) {
    const int64_t least =
        std::max(power_of_two_above(ceil_div(vectors, RowReducer::kMostUnrolled / 2)), kSide);
    row_threads = std::max(row_threads, least);
    // Within a subgroup they need no barrier.
    if (least <= subgroup && rows * subgroup >= few_threads)
      row_threads = std::min<int64_t>(row_threads, subgroup);
  }
  int64_t side = shape.along_row ? 1 : std::min(kSide, power_of_two_above(rows));
  const int largest = 512 >> std::clamp(shader.allowance().refusals - 1, 0, 2);
  const int64_t most =
      std::bit_floor(static_cast<unsigned>(std::min(caps.most_threads(subgroup), largest)));
  // A few long columns do better on more multiprocessors, although each then wastes cache lines.
  while (side > 2 && 2 * ceil_div(rows, side) <= caps.multiprocessors &&
         vectors * side > kFewLoads * most)
    side /= 2;
  row_threads = std::min({row_threads, power_of_two_above(vectors), most / side});
  const int threads =
      static_cast<int>(std::max<int64_t>(row_threads * side, default_threads(caps)));

  shader.use_subgroups(threads, subgroup);
  shader.define("ROWS", shader.uniform(shape.rows / shape.lanes));
  shader.define("ROW_THREADS", row_threads);
  shader.define("THREAD_STRIDE", shape.along_row ? 1 : threads / row_threads);
  define_compute(shader, shape, row_threads);
  Dispatch dispatch = std::move(shader).finish(
      "reduce", threads, ceil_div(shape.rows / shape.lanes, threads / row_threads));
  dispatch.label =
      fmt::format("reduce {} x {}, {} threads per {}", shape.rows, shape.longest, row_threads,
                  shape.lanes == 1 ? "row" : fmt::format("{} rows", shape.lanes));
  return dispatch;
}

}  // namespace pumice::kernels
