// Maps whose folds are done by a team of threads for each row.
#include <algorithm>
#include <bit>

#include "ir/analysis.h"
#include "kernels/team.h"

namespace pumice::kernels {

using codegen::Hook;
using ir::Expr;
using ir::Index;

namespace {

constexpr int64_t kBusyThreads = 1024;

int64_t power_of_two_above(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

struct Shape {
  ir::FoldAxes axes;
  Index rows;
  Index columns;
  int64_t longest = 0;     ///< of the folds
  bool along_row = false;  ///< whether memory runs along the folds, not across the rows
  int64_t vector = 1;

  explicit Shape(const Shader& shader)
      : axes(ir::fold_axes(shader.value())),
        rows(ir::product(ir::pick(shader.value().sizes, axes.rows))),
        columns(ir::product(ir::pick(shader.value().sizes, axes.columns))) {
    for (const Expr& fold : ir::folds_of(shader.value().body)) {
      const int64_t extent = shader.target().bound(ir::fold_extent(fold));
      if (extent <= longest) continue;
      longest = extent;
      const auto load = ir::dominant_load(shader.graph(), fold->args[0]);
      along_row =
          !load || std::abs(ir::step_of(shader.graph().address(*load), fold->indices[0])) <= 1;
      const auto width = load ? item_size(shader.graph()[(*load)->value].stored) : 4;
      vector = along_row ? std::min<int64_t>(16 / static_cast<int64_t>(width), 8) : 1;
      while (!ir::fold_extent(fold).multiple_of(vector)) vector /= 2;
    }
  }
};

void define_compute(Shader& shader, const Shape& shape, int64_t size) {
  const ir::Value& value = shader.value();
  Hook hook(shader, "void compute(int row, int member, bool active_row)");
  Team team(shader, hook, size, shape.vector);
  ir::Coords coords = ir::axes_of(value.sizes);
  ir::spread(hook.variable("row", shape.rows), value.sizes, shape.axes.rows, coords);
  const Expr body =
      team.with_folds_done(ir::at(value.body, coords), [](const Expr&) { return true; });
  const Expr active = hook.named("active_row", DType::Bool);
  team.share_out(shape.columns, [&](const ir::Coords& positions, const Expr& valid) {
    std::vector<codegen::Lane> lanes;
    for (const Index& position : positions) {
      ir::Coords at = coords;
      ir::spread(position, value.sizes, shape.axes.columns, at);
      lanes.push_back({at, ir::at(body, at), active & valid});
    }
    hook.store(lanes);
  });
  hook.finish();
}

}  // namespace

bool needs_teams(const Shader& shader) {
  const ir::Value& value = shader.value();
  if (value.layout.is_texture() || ir::independent_folds(value.body).empty()) return false;
  const Shape shape(shader);
  constexpr int64_t kShortFold = 16;
  if (!shape.columns.is(1))
    return shape.longest > kShortFold || shape.longest * 2 >= shader.target().bound(shape.columns);
  if (shape.longest <= kShortFold) return false;
  if (!ir::has_only_windows(value.body)) return true;
  return shader.target().bound(shape.rows) < shader.caps().multiprocessors * kBusyThreads / 16;
}

Dispatch reduce(Shader shader) {
  const Shape shape(shader);
  const Capabilities& caps = shader.caps();
  const int64_t rows = std::max<int64_t>(shader.target().bound(shape.rows), 1);
  const int64_t vectors =
      ceil_div(std::max(shape.longest, shader.target().bound(shape.columns)), shape.vector);
  // Enough threads to fill the GPU, and for a contiguous row also enough to keep it in registers.
  constexpr int64_t kSide = 16;
  int64_t team = power_of_two_above(ceil_div(caps.multiprocessors * kBusyThreads, rows));
  if (shape.along_row)
    team = std::max({team, power_of_two_above(ceil_div(vectors, Team::kMostUnrolled / 2)), kSide});
  int64_t side = shape.along_row ? 1 : std::min(kSide, power_of_two_above(rows));
  const int64_t most = std::bit_floor(static_cast<unsigned>(std::min(caps.invocations, 512)));
  // A few long columns do better on more multiprocessors, although each then wastes cache lines.
  constexpr int64_t kFewLoads = 8;
  while (side > 2 && 2 * ceil_div(rows, side) <= caps.multiprocessors &&
         vectors * side > kFewLoads * most)
    side /= 2;
  team = std::min({team, power_of_two_above(vectors), most / side});
  const int threads = static_cast<int>(std::max<int64_t>(team * side, default_threads(caps)));

  shader.use_subgroups(threads);
  shader.define("ROWS", shader.uniform(shape.rows));
  shader.define("TEAM", team);
  shader.define("TEAM_STRIDE", shape.along_row ? 1 : threads / team);
  define_compute(shader, shape, team);
  Dispatch dispatch =
      std::move(shader).finish("reduce", threads, ceil_div(shape.rows, threads / team));
  dispatch.label = fmt::format("reduce {} x {}, teams of {}", shape.rows, shape.longest, team);
  return dispatch;
}

}  // namespace pumice::kernels
