// The hooks of the attention_*.glsl files.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/attention_tiles.h"
#include "kernels/kernels.h"

namespace pumice::kernels {

namespace {

using AttentionKernel = AttentionTile::Kernel;

/// If a score is the product times a positive number wherever it is not minus infinity, returns the
/// score without that factor, which goes to `scale`.
Expr unscaled(const Expr& score, double& scale) {
  const Expr never = ir::lowest(DType::Float32);
  if (score->op == ir::Op::Call && score->function == &ir::fn::mul &&
      score->args[0]->op == ir::Op::Result && score->args[1]->op == ir::Op::Constant &&
      score->args[1]->real > 1e-6 && score->args[1]->real <= 1) {
    scale = score->args[1]->real;
    return score->args[0];
  }
  if (score->op != ir::Op::Where) return score;
  if (score->args[1].same(never))
    return where(score->args[0], never, unscaled(score->args[2], scale));
  if (score->args[2].same(never))
    return where(score->args[0], unscaled(score->args[1], scale), never);
  return score;
}

class Attention {
 public:
  Attention(codegen::Shader& shader, const ChooseAttentionTile& choose)
      : shader_(shader),
        caps_(shader.caps()),
        value_(shader.value()),
        op_(*value_.as<ir::Attention>()),
        column_(op_.column),
        keys_(extent_of(op_.key_var)) {
    for (const int axis : value_.layout.order)
      if (axis != column_)
        (std::ranges::count(op_.rows, axis) != 0 ? row_axes_ : batch_axes_).push_back(axis);
    rows_ = ir::product(ir::pick(value_.sizes, row_axes_));
    batch_ = ir::product(ir::pick(value_.sizes, batch_axes_));
    const auto bound = [&](const Index& size) {
      return std::max<int64_t>(shader.target().bound(size), 1);
    };
    if (op_.live_blocks)
      live_words_ =
          static_cast<int>(ceil_div(bound(keys_), int64_t{ir::kBlockKeys} * ir::kWordBlocks));
    problem_ = {.batch = bound(batch_),
                .rows = bound(rows_),
                .keys = ceil_div(bound(keys_), op_.splits),
                .head = static_cast<int>(extent_of(op_.head_var).value()),
                .width = static_cast<int>(value_.sizes[column_].value()),
                .dtype = op_.precision.least(),
                .reserved_bytes = 4 * live_words_ + 32,
                .streams = bound(keys_) > ir::kManyKeys};
    tile_ = choose(problem_, shader.allowance().registers, caps_);
  }

  codegen::Dispatch generate() {
    shader_.use_subgroups(tile_.threads, tile_.subgroup);
    use_half_dot(shader_, caps_.half_dot && tile_.dtype == DType::Float16 &&
                              tile_.kernel != AttentionKernel::Matrices);
    define_sizes();
    define_load("query", &ir::Attention::query, problem_.head, tile_.head);
    define_load("key", &ir::Attention::key, problem_.head, tile_.head);
    define_load("value", &ir::Attention::value, problem_.width, tile_.width);
    if (op_.new_key) {
      shader_.define("FORWARDS", 1);
      define_load("new_key", &ir::Attention::new_key, problem_.head, tile_.head, op_.key);
      define_load("new_value", &ir::Attention::new_value, problem_.width, tile_.width, op_.value);
      Hook position(shader_, "int new_position(int batch)");
      position.finish(position.value(ir::at(op_.new_position, coords_in(position, nullptr))));
    }
    define_score();
    define_masks();
    define_dropout();
    Hook split(shader_, "int split_of(int batch)");
    split.finish(split.index(op_.splits > 1 ? coords_in(split, nullptr).back() : 0));
    Hook empty(shader_, "float empty_row()");
    empty.finish(empty.value(op_.empty_row));
    Hook store(shader_, "void store(int batch, int row, int run, vec4 acc)");
    ir::Coords at = coords_in(store, "row");
    store_run(store, value_, 4, value_.sizes[column_], [&](const Index& column) {
      at[column_] = column;
      return at;
    });
    define_store_statistics();

    codegen::Dispatch dispatch =
        std::move(shader_).finish(fmt::format("attention_{}", tile_.name()), tile_.threads,
                                  batch_ * ceil_div(rows_, tile_.rows));
    dispatch.label =
        fmt::format("attention {} of {}x{}x{}, {} {}x{} t{}{}{}{}", batch_ / op_.splits, rows_,
                    keys_, problem_.head, tile_.name(), tile_.rows, tile_.keys, tile_.threads,
                    tile_.subgroup != 0 ? fmt::format("/{}", tile_.subgroup) : "",
                    op_.splits > 1 ? fmt::format(" splits {}", op_.splits) : "",
                    live_words_ > 0 ? " skipping" : "");
    dispatch.flops = 2.0 * static_cast<double>(problem_.batch * problem_.rows) *
                     static_cast<double>(problem_.keys * (problem_.head + problem_.width));
    dispatch.work = 2.0 * static_cast<double>(dispatch.most_groups * problem_.keys) * tile_.rows *
                    (tile_.head + tile_.width + kWorkOfScore);
    dispatch.pressure = pressure_of(footprint_of(tile_, caps_), caps_);
    dispatch.wants_waves = true;
    return dispatch;
  }

 private:
  static constexpr int kWorkOfScore = 32;

  int pack() const { return 16 / static_cast<int>(item_size(tile_.dtype)); }

  void define_sizes() {
    shader_.define("ROWS", shader_.uniform(rows_));
    shader_.define("KEYS", shader_.uniform(keys_));
    shader_.define("HEAD_SIZE", tile_.head);
    shader_.define("WIDTH", tile_.width);
    shader_.define("RESULT_QUADS", ceil_div(problem_.width, 4));
    shader_.define("TILE_M", tile_.rows);
    shader_.define("SPLITS", op_.splits);
    shader_.define("STATISTICS", shader_.side_outputs().empty() ? "false" : "true");
    shader_.define("ROW_THREADS", tile_.row_threads);
    const bool float16 = tile_.dtype == DType::Float16;
    shader_.define("PACK_SIZE", pack());
    if (tile_.kernel == AttentionKernel::Decode) {
      shader_.define("UNPACK", float16 ? "unpackHalf2x16" : "unpack_bfloats");
      shader_.define("LANES", tile_.lanes);
      shader_.define("OWN_ROWS", tile_.blocks);
      const auto differs = [&](int axis) { return ir::uses_var(op_.key_limit, axis); };
      shader_.define("SAME_LIMITS", std::ranges::any_of(row_axes_, differs) ? "false" : "true");
      shader_.define("TURNS", tile_.keys * tile_.lanes / tile_.row_threads);
      return;
    }
    shader_.define("TILE_N", tile_.keys);
    shader_.define("UNROLL", caps_.compiles_slowly ? "" : "[[unroll]]");
    shader_.define("BUFFERS", tile_.buffers);
    shader_.define("CHUNK", tile_.chunk);
    shader_.define("SHARED_PACKS", tile_.shared_packs);
    if (tile_.kernel != AttentionKernel::Matrices) {
      shader_.define("THREAD_STRIDE", 1);
      shader_.define("UNROLLED", tile_.unrolled);
      shader_.define("HEAD_CHUNK", tile_.head_chunk);
      return;
    }
    use_matrix_elements(shader_, tile_.dtype);
    shader_.require_extension("GL_KHR_shader_subgroup_vote");
    shader_.define("BLOCKS", tile_.blocks);
    shader_.define("SLICES", tile_.slices);
    shader_.define("PARTS", tile_.parts);
  }

  void define_masks() {
    const bool limited = !op_.key_limit.same(from_index(keys_));
    shader_.define("LIMITED", limited ? 1 : 0);
    if (limited && tile_.kernel != AttentionKernel::Decode)
      shader_.define("BATCH", shader_.uniform(batch_));
    Hook limit(shader_, "int key_limit(int batch, int row)");
    limit.finish(limit.value(ir::at(op_.key_limit, coords_in(limit, "row"))));
    shader_.define("LIVE_WORDS", live_words_);
    shader_.define("BLOCK_KEYS", ir::kBlockKeys);
    shader_.define("WORD_BLOCKS", ir::kWordBlocks);
    if (!op_.live_blocks) return;
    Hook live(shader_, "int live_blocks(int batch, int row, int key)");
    const Expr word = ir::at(op_.live_blocks, coords_in(live, "row"));
    live.finish(live.value(ir::bind(word, op_.key_var, live.variable("key", keys_))));
  }

  void define_dropout() {
    Hook hook(shader_, "float dropped(int batch, int row, int key, float weight)");
    if (!op_.kept) return hook.finish("weight");
    const Expr kept = ir::at(op_.kept, coords_in(hook, "row"));
    hook.finish(hook.value(ir::bind(kept, op_.key_var, hook.variable("key", keys_))) +
                " ? weight : 0.0");
  }

  ir::Coords coords_in(Hook& hook, const char* row) const {
    ir::Coords at(value_.rank());
    ir::spread(hook.variable("batch", batch_), value_.sizes, batch_axes_, at);
    if (row != nullptr) ir::spread(hook.variable(row, rows_), value_.sizes, row_axes_, at);
    return at;
  }

  /// `cache` is the load that a new key or value stands in for.
  void define_load(std::string_view name, Expr ir::Attention::* operand, int size, int padded_size,
                   const Expr& cache = {}) {
    Hook hook(shader_, fmt::format("uvec4 load_{}(int batch, int line, int pack)", name));
    ir::Coords at = coords_in(hook, operand == &ir::Attention::query ? "line" : nullptr);
    const Index key = hook.variable("line", keys_);
    const Index first = hook.variable("pack", padded_size / pack()) * pack();
    std::vector<Expr> elements;
    for (int i = 0; i < pack(); ++i) {
      at[column_] = first + i;
      const Expr element =
          ir::bind(ir::bind(ir::at(op_.*operand, at), op_.key_var, key), op_.head_var, first + i);
      const auto padded = [&](const Expr& x) {
        return guard(ir::less(first + i, size), x, ir::real(0));
      };
      elements.push_back(padded(element));
      // The write to the cache would report an overflow too, but only after all later layers.
      if (cache && element->op == ir::Op::Cast && shader_.graph()[cache->value].is_narrowed())
        hook.watch_range(padded(element->args[0]));
    }
    if (tile_.dtype == DType::Float16) watch_operands(hook, value_, elements);
    hook.finish(pack_elements(hook, elements, tile_.dtype));
  }

  void define_store_statistics() {
    Hook hook(shader_, "void store_statistics(int batch, int row, float highest, float total)");
    for (const ir::ValueId id : shader_.side_outputs()) {
      hook.store_to(id);
      std::vector<codegen::Lane> lanes;
      for (const char* name : {"highest", "total"}) {
        ir::Coords at = coords_in(hook, "row");
        at[column_] = lanes.size();
        lanes.push_back({at, hook.named(name, DType::Float32)});
      }
      hook.store(lanes);
    }
    hook.finish();
  }

  void define_score() {
    // The statistics of splits are those of the whole scores.
    double scale = 1;
    const Expr body = tile_.kernel == AttentionKernel::Decode || op_.splits > 1
                          ? op_.score
                          : unscaled(op_.score, scale);
    shader_.define("SCALE", fmt::format("{:#.9g}", scale));
    Hook hook(shader_, "float score(int batch, int row, int key, float product)");
    const Expr score = ir::replace(ir::at(body, coords_in(hook, "row")), ir::result(DType::Float32),
                                   hook.named("product", DType::Float32));
    hook.finish(hook.settled(ir::bind(score, op_.key_var, hook.variable("key", keys_))));
  }

  codegen::Shader& shader_;
  const Capabilities& caps_;
  const ir::Value& value_;
  const ir::Attention& op_;
  int column_;
  Index keys_;
  int live_words_ = 0;
  std::vector<int> row_axes_;
  std::vector<int> batch_axes_;
  Index rows_;
  Index batch_;
  AttentionProblem problem_;
  AttentionTile tile_;
};

}  // namespace

codegen::Dispatch attention(codegen::Shader shader, const ChooseAttentionTile& choose) {
  return Attention(shader, choose).generate();
}

}  // namespace pumice::kernels
