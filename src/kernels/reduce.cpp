// Maps whose folds are done by a team of threads for each row.
#include <algorithm>
#include <bit>

#include "ir/analysis.h"
#include "kernels/kernels.h"

namespace pumice::kernels {

using codegen::Hook;
using ir::Expr;
using ir::Index;

namespace {

/// A row is kept in registers, and read only once, if each thread has at most this many vectors.
constexpr int64_t kMostUnrolled = 8;
constexpr int64_t kBusyThreads = 1024;

int64_t power_of_two_above(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

std::optional<Expr> next_fold(const Expr& body) {
  const std::vector<Expr> folds = ir::independent_folds(body);
  return folds.empty() ? std::nullopt : std::optional(folds[0]);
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

class Reduction {
 public:
  Reduction(Shader& shader, const Shape& shape, int64_t team)
      : shader_(shader),
        shape_(shape),
        team_(team),
        hook_(shader, "void compute(int row, int member, bool active_row)") {}

  void generate() {
    const ir::Value& value = shader_.value();
    member_ = hook_.variable("member", team_);
    ir::Coords coords = ir::axes_of(value.sizes);
    ir::spread(hook_.variable("row", shape_.rows), value.sizes, shape_.axes.rows, coords);
    Expr body = ir::at(value.body, coords);
    for (int number = 0; const auto fold = next_fold(body); ++number) {
      body = ir::replace(body, *fold, fold_in_team(*fold, number));
    }
    const Expr active = hook_.named("active_row", DType::Bool);
    share_out(shape_.columns, [&](const ir::Coords& positions, const Expr& valid) {
      std::vector<codegen::Lane> lanes;
      for (const Index& position : positions) {
        ir::Coords at = coords;
        ir::spread(position, value.sizes, shape_.axes.columns, at);
        lanes.push_back({at, ir::at(body, at), active & valid});
      }
      hook_.store(lanes);
    });
    hook_.finish();
  }

 private:
  /// Calls `work` for the vectors of positions below `extent` that are this thread's.
  void share_out(const Index& extent,
                 const std::function<void(const ir::Coords&, const Expr& valid)>& work) {
    const int64_t width = extent.multiple_of(shape_.vector) ? shape_.vector : 1;
    const Index vectors = extent / width;
    const auto work_at = [&](const Index& vector) {
      ir::Coords positions;
      for (int64_t i = 0; i < width; ++i) positions.push_back(vector * width + i);
      work(positions, ir::less(vector, vectors));
    };
    const int64_t rounds = ceil_div(shader_.target().bound(vectors), team_);
    if (rounds <= kMostUnrolled) {
      for (int64_t round = 0; round < rounds; ++round) work_at(member_ + round * team_);
      return;
    }
    hook_.open(fmt::format("for (int i = member; i < {}; i += TEAM)", hook_.index(vectors)));
    work_at(hook_.variable("i", vectors));
    hook_.close();
  }

  Expr fold_in_team(const Expr& fold, int number) {
    const Expr& identity = fold->args[1];
    const std::string total = hook_.mutable_value(identity);
    share_out(ir::fold_extent(fold), [&](const ir::Coords& positions, const Expr& valid) {
      // A fresh name each time, since the variable changes.
      Expr sum = hook_.named(hook_.mutable_value(hook_.named(total, fold->dtype)), fold->dtype);
      for (const Index& position : positions) {
        sum = ir::call(
            *fold->function,
            {sum, guard(valid, ir::bind(fold->args[0], fold->indices[0], position), identity)});
      }
      hook_.line(fmt::format("{} = {};", total, hook_.value(sum)));
    });
    define_binary(shader_, fmt::format("combine{}", number), *fold->function, fold->dtype);
    const bool shuffles = item_size(fold->dtype) <= 4;
    shader_.append(
        fmt::format("DEFINE_TEAM_FOLD(team_fold{0}, scratch{0}, {1}, combine{0}, {2})\n\n", number,
                    shader_.type(fold->dtype), shuffles ? "SHUFFLE, SUBGROUP" : "NO_SHUFFLE, 1"));
    hook_.line(fmt::format("{0} = team_fold{1}({0});", total, number));
    return hook_.named(hook_.mutable_value(hook_.named(total, fold->dtype)), fold->dtype);
  }

  Shader& shader_;
  const Shape& shape_;
  int64_t team_;
  Hook hook_;
  Index member_;
};

}  // namespace

bool needs_teams(const Shader& shader) {
  const ir::Value& value = shader.value();
  if (value.layout.is_texture() || !next_fold(value.body)) return false;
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
    team = std::max({team, power_of_two_above(ceil_div(vectors, kMostUnrolled / 2)), kSide});
  const int64_t side = shape.along_row ? 1 : std::min(kSide, power_of_two_above(rows));
  const int64_t most = std::bit_floor(static_cast<unsigned>(std::min(caps.invocations, 512)));
  team = std::min({team, power_of_two_above(vectors), most / side});
  const int threads = static_cast<int>(std::max<int64_t>(team * side, default_threads(caps)));

  shader.use_subgroups(threads);
  shader.define("ROWS", shader.uniform(shape.rows));
  shader.define("TEAM", team);
  shader.define("TEAM_STRIDE", shape.along_row ? 1 : threads / team);
  Reduction(shader, shape, team).generate();
  Dispatch dispatch =
      std::move(shader).finish("reduce", threads, ceil_div(shape.rows, threads / team));
  dispatch.label = fmt::format("reduce {} x {}, teams of {}", shape.rows, shape.longest, team);
  return dispatch;
}

}  // namespace pumice::kernels
