// The tiles and hooks of the attention*.glsl files.
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/kernels.h"

namespace pumice::kernels {

namespace {

struct Tile {
  int rows;
  int keys;
  int row_threads;  ///< the threads for each row

  int threads() const { return rows * row_threads; }
};

class Attention {
 public:
  explicit Attention(codegen::Shader& shader)
      : shader_(shader),
        caps_(shader.caps()),
        value_(shader.value()),
        op_(*value_.as<ir::Attention>()),
        column_(op_.column),
        keys_(extent_of(op_.key_var)),
        head_size_(extent_of(op_.head_var).value()),
        splits_(op_.splits),
        width_(value_.sizes[column_].value()),
        halves_(op_.precision.least() == DType::Float16),
        matrices_(halves_ && caps_.has_matrix() && caps_.matrix.n % 8 == 0) {
    for (const int axis : value_.layout.order)
      if (axis != column_)
        (std::ranges::count(op_.rows, axis) != 0 ? row_axes_ : batch_axes_).push_back(axis);
    rows_ = ir::product(ir::pick(value_.sizes, row_axes_));
    batch_ = ir::product(ir::pick(value_.sizes, batch_axes_));
    std::optional<Tile> tile = choose_decode();
    if (!tile) tile = choose_in_registers();
    if (!tile) tile = choose_tile();
    if (!tile && std::exchange(matrices_, false)) tile = choose_tile();
    if (!tile) unsupported("heads of {} do not fit this device's shared memory", head_size_);
    tile_ = *tile;
  }

  codegen::Dispatch generate() {
    shader_.use_subgroups(tile_.threads());
    define_sizes();
    define_load("query", &ir::Attention::query, head_size_);
    define_load("key", &ir::Attention::key, head_size_);
    define_load("value", &ir::Attention::value, width_);
    if (op_.new_key) {
      shader_.define("FORWARDS", 1);
      define_load("new_key", &ir::Attention::new_key, head_size_, op_.key);
      define_load("new_value", &ir::Attention::new_value, width_, op_.value);
      Hook position(shader_, "int new_position()");
      position.finish(position.value(op_.new_position));
    }
    lanes_ != 0 || slices_ != 0 ? define_one_score() : define_score();
    Hook limit(shader_, "int key_limit(int batch, int row)");
    limit.finish(limit.value(ir::at(op_.key_limit, coords_in(limit, "row"))));
    Hook split(shader_, "int split_of(int batch)");
    split.finish(split.index(splits_ > 1 ? coords_in(split, nullptr).back() : 0));
    Hook empty(shader_, "float empty_row()");
    empty.finish(empty.value(op_.empty_row));
    Hook store(shader_, "void store(int batch, int row, int run, vec4 acc)");
    ir::Coords at = coords_in(store, "row");
    store_run(store, value_, 4, value_.sizes[column_], [&](const Index& column) {
      at[column_] = column;
      return at;
    });
    define_store_statistics();

    const codegen::Target& target = shader_.target();
    const double flops = 2.0 * static_cast<double>(target.bound(batch_ / splits_ * rows_)) *
                         static_cast<double>(target.bound(keys_) * (head_size_ + width_));
    const std::string variant = lanes_ != 0 ? "decode" : (slices_ != 0 ? "registers" : "");
    const std::string label = fmt::format(
        "attention {} of {}x{}x{}, {} {}x{} t{}{}", batch_ / splits_, rows_, keys_, head_size_,
        variant.empty() ? (matrices_ ? "khr" : "portable") : variant, tile_.rows, tile_.keys,
        tile_.threads(), splits_ > 1 ? fmt::format(" splits {}", splits_) : "");
    codegen::Dispatch dispatch =
        std::move(shader_).finish(variant.empty() ? "attention" : "attention_" + variant,
                                  tile_.threads(), batch_ * ceil_div(rows_, tile_.rows));
    dispatch.label = label;
    dispatch.flops = flops;
    return dispatch;
  }

 private:
  int pack() const { return matrices_ || (lanes_ != 0 && halves_) ? 8 : 4; }
  int64_t padded(int64_t size) const { return round_up(size, matrices_ ? 16 : pack()); }

  /// The arrays of attention.glsl, in bytes.
  int64_t shared_bytes(const Tile& tile) const {
    const int64_t pitch = padded(std::max(head_size_, width_)) / pack() + 1;
    const int64_t acc = matrices_ ? std::max<int64_t>(tile.keys, padded(width_)) / 4 + 1 : 0;
    return 16 * ((tile.rows + tile.keys) * pitch + tile.rows * (tile.keys / pack() + 1 + acc)) +
           8LL * tile.threads();
  }

  std::optional<Tile> choose_decode() {
    constexpr int kMostRows = 8;
    constexpr int kMostPacks = 4;  // that a thread has of keys at once
    const int64_t rows = shader_.target().bound(rows_);
    if (caps_.subgroup == 0 || rows > kMostRows || rows < 1) return {};
    const auto packs =
        static_cast<unsigned>(ceil_div(std::max(head_size_, width_), halves_ ? 8 : 4));
    const int lanes = std::min(static_cast<int>(std::bit_ceil(packs)), caps_.subgroup);
    const auto own = static_cast<int>(ceil_div(packs, lanes));
    const int most = caps_.compiles_slowly ? 128 : std::min(caps_.invocations, 512);
    const int row_threads = std::min(
        static_cast<int>(std::bit_floor(static_cast<unsigned>(most / rows))), 8 * caps_.subgroup);
    const int64_t shared = rows * (row_threads / caps_.subgroup) * (own * lanes * 32 + 16) +
                           (rows + 2) * own * lanes * 16;
    if (own > kMostPacks || row_threads < caps_.subgroup || shared > caps_.shared_bytes) return {};
    lanes_ = lanes;
    matrices_ = false;
    return Tile{static_cast<int>(rows), row_threads / lanes * (kMostPacks / own), row_threads};
  }

  /// The array of attention_registers.glsl, in packs.
  int64_t register_packs(const Tile& tile, int slices, int64_t chunk) const {
    const int64_t pitch = padded(head_size_) / 8 + 1;
    return std::max({tile.rows * pitch, tile.keys * (pitch + padded(width_) / 8 + 1),
                     ((caps_.matrix.n + chunk) / 4 + 1) * slices * tile.rows});
  }

  std::optional<Tile> choose_in_registers() {
    constexpr int kLargestHead = 128;
    constexpr int kRowsWorthOfLoads = 40;
    const MatrixShape& unit = caps_.matrix;
    if (!matrices_ || !caps_.matrix_reductions || unit.m != unit.n || unit.n != unit.k ||
        splits_ > 1 || op_.new_key || std::max(head_size_, width_) > kLargestHead)
      return {};
    const codegen::Target& target = shader_.target();
    const bool wide = padded(head_size_) + padded(width_) > 160;
    const auto keys = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(target.bound(keys_)));
    std::optional<Tile> best;
    int64_t least = 0;
    for (const int blocks : {1, 2, 4, 6, 8}) {
      if (caps_.compiles_slowly && blocks != 2) continue;
      const int most_keys = unit.n * (caps_.compiles_slowly || wide ? 4 : 8);
      Tile tile{blocks * unit.m, static_cast<int>(std::clamp<int64_t>(keys, unit.n, most_keys))};
      const int subgroups = caps_.compiles_slowly ? 4 : (wide ? 8 : 12);
      int slices =
          std::min(static_cast<int>(std::bit_floor(static_cast<unsigned>(subgroups / blocks))),
                   tile.keys / unit.n);
      // Joining slices is worth it only if they fill the GPU or have much to do.
      const int64_t groups = target.bound(batch_ * ceil_div(rows_, tile.rows));
      if (groups > caps_.multiprocessors && !caps_.compiles_slowly)
        slices = std::clamp(tile.keys / (4 * unit.n), 1, slices);
      if (slices * caps_.subgroup % unit.m != 0) continue;
      tile.row_threads = slices * caps_.subgroup / unit.m;
      int64_t chunk = padded(width_);
      const auto fits = [&] {
        return 16 * register_packs(tile, slices, chunk) <= caps_.shared_bytes;
      };
      while (chunk > unit.n && (!fits() || padded(width_) % chunk != 0)) chunk -= unit.n;
      const int64_t cost =
          ceil_div(groups, caps_.multiprocessors) * (tile.rows + kRowsWorthOfLoads);
      if (!fits() || tile.threads() > caps_.invocations || (best && cost >= least)) continue;
      best = tile;
      least = cost;
      slices_ = slices;
      chunk_ = chunk;
    }
    return best;
  }

  std::optional<Tile> choose_tile() const {
    const codegen::Target& target = shader_.target();
    // From the most reuse to the least. Tall tiles must still fill the GPU, and wide ones have
    // keys.
    const std::vector<Tile> tiles = {{64, 64, 4}, {32, 64, 8}, {16, 128, 16}, {16, 64, 8},
                                     {16, 32, 4}, {16, 16, 2}, {4, 8, 1}};
    const auto suits = [&](const Tile& tile) {
      const bool fills = tile.rows <= 16 ||
                         target.bound(batch_ * ceil_div(rows_, tile.rows)) >= caps_.multiprocessors;
      const bool used =
          tile.keys <= 32 || (tile.keys < 2 * target.bound(keys_) && !caps_.compiles_slowly);
      const bool whole = !matrices_ || (tile.rows >= 16 && tile.threads() % caps_.subgroup == 0);
      return fills && used && whole && tile.threads() <= caps_.invocations &&
             shared_bytes(tile) <= caps_.shared_bytes;
    };
    const auto found = std::ranges::find_if(tiles, suits);
    return found == tiles.end() ? std::nullopt : std::optional(*found);
  }

  void define_sizes() {
    shader_.define("ROWS", shader_.uniform(rows_));
    shader_.define("KEYS", shader_.uniform(keys_));
    shader_.define("HEAD_SIZE", padded(head_size_));
    shader_.define("WIDTH", padded(width_));
    shader_.define("RESULT_QUADS", ceil_div(width_, 4));
    shader_.define("TILE_M", tile_.rows);
    shader_.define("SPLITS", splits_);
    if (lanes_ != 0) {
      shader_.define("PACK_SIZE", pack());
      shader_.define("ROW_THREADS", tile_.row_threads);
      shader_.define("LANES", lanes_);
      shader_.define("TURNS", tile_.keys * lanes_ / tile_.row_threads);
      return;
    }
    shader_.define("TILE_N", tile_.keys);
    shader_.define("UNROLL", caps_.compiles_slowly ? "" : "[[unroll]]");
    if (matrices_) use_matrices(shader_, caps_.matrix, DType::Float16);
    if (slices_ != 0) {
      shader_.require_extension("GL_NV_cooperative_matrix2");
      shader_.define("BATCH", shader_.uniform(batch_));
      shader_.define("SLICES", slices_);
      shader_.define("CHUNK", chunk_);
      shader_.define("SHARED_PACKS", register_packs(tile_, slices_, chunk_));
      return;
    }
    shader_.define("ROW_THREADS", tile_.row_threads);
    shader_.define("THREAD_STRIDE", 1);
    shader_.define("MATRICES", matrices_ ? 1 : 0);
    // Without matrices, neighbouring threads read keys eight apart, which would share a bank.
    shader_.define("KEY_LINE(key)",
                   matrices_ ? "(key)" : "(umod(key, 8) * (TILE_N / 8) + udiv(key, 8))");
  }

  ir::Coords coords_in(Hook& hook, const char* row) const {
    ir::Coords at(value_.rank());
    ir::spread(hook.variable("batch", batch_), value_.sizes, batch_axes_, at);
    if (row != nullptr) ir::spread(hook.variable(row, rows_), value_.sizes, row_axes_, at);
    return at;
  }

  Index padded_keys() const { return ceil_div(keys_, tile_.keys) * tile_.keys; }

  /// `cache` is the load that a new key or value stands in for.
  void define_load(std::string_view name, Expr ir::Attention::* operand, int64_t size,
                   const Expr& cache = {}) {
    Hook hook(shader_, fmt::format("uvec4 load_{}(int batch, int line, int pack)", name));
    ir::Coords at = coords_in(hook, operand == &ir::Attention::query ? "line" : nullptr);
    const Index key = hook.variable("line", keys_);
    const Index first = hook.variable("pack", padded(size) / pack()) * pack();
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
    if (pack() == 8) watch_operands(hook, value_, elements);
    hook.finish(pack_elements(hook, elements, pack() == 8 ? DType::Float16 : DType::Float32));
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

  void define_one_score() {
    Hook hook(shader_, "float score(int batch, int row, int key, float product)");
    const Expr score =
        ir::replace(ir::at(op_.score, coords_in(hook, "row")), ir::result(DType::Float32),
                    hook.named("product", DType::Float32));
    hook.finish(hook.value(ir::bind(score, op_.key_var, hook.variable("key", keys_))));
  }

  void define_score() {
    Hook hook(shader_, "vec4 score(int batch, int row, int quad, vec4 products)");
    const Expr score = ir::at(op_.score, coords_in(hook, "row"));
    const Index quad = hook.variable("quad", padded_keys() / 4);
    std::vector<std::string> scores;
    for (int i = 0; i < 4; ++i) {
      const Expr one = ir::replace(score, ir::result(DType::Float32),
                                   hook.named(fmt::format("products[{}]", i), DType::Float32));
      scores.push_back(
          hook.value(guard(ir::less(quad * 4 + i, keys_), ir::bind(one, op_.key_var, quad * 4 + i),
                           ir::lowest(DType::Float32))));
    }
    hook.finish(fmt::format("vec4({})", fmt::join(scores, ", ")));
  }

  codegen::Shader& shader_;
  const Capabilities& caps_;
  const ir::Value& value_;
  const ir::Attention& op_;
  int column_;
  Index keys_;
  int64_t head_size_;
  int64_t splits_;
  int64_t width_;
  bool halves_;
  bool matrices_;
  int lanes_ = 0;   ///< that share a key, in attention_decode.glsl
  int slices_ = 0;  ///< of the keys, in attention_registers.glsl
  int64_t chunk_ = 0;
  std::vector<int> row_axes_;
  std::vector<int> batch_axes_;
  Index rows_;
  Index batch_;
  Tile tile_{};
};

}  // namespace

codegen::Dispatch attention(codegen::Shader shader) { return Attention(shader).generate(); }

}  // namespace pumice::kernels
