// The tiles and the hooks of the attention_gradient_*.glsl files.
#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/kernels.h"

namespace pumice::kernels {
namespace {

struct Sizes {
  int head = 0;
  int width = 0;  ///< of the second product, or else of the terms
  bool second = false;
  int columns() const { return second ? head : width; }
};

/// The fields are those of the GLSL.
struct Tile {
  DType dtype = DType::Float32;  ///< of the packs; 16 bits on matrices
  int threads = 0;
  int rows = 0;
  int lines = 0;
  Sizes sizes;  ///< with their padding
  int parts = 1;
  int blocks = 1;
  int buffers = 1;
  int head_chunk = 0;
  int row_threads = 0;
  int shared_packs = 0;

  bool on_matrices() const { return dtype != DType::Float32; }
  int columns() const { return sizes.columns() / parts; }
};

std::optional<Tile> tile_on_matrices(const Sizes& given, DType dtype, const Shader& shader) {
  constexpr int kSubgroups = 4;
  constexpr int kOtherRegisters = 56;
  constexpr int kMostRefusals = 4;
  const Capabilities& caps = shader.caps();
  const MatrixShape& unit = caps.matrix;
  const int refusals = shader.allowance().refusals;
  if (!caps.has_matrix_for(dtype) || unit.n % 8 != 0 || unit.k % unit.n != 0 ||
      unit.m * unit.n < 2 * caps.subgroup || refusals > kMostRefusals ||
      kSubgroups * caps.subgroup > caps.most_threads(caps.subgroup))
    return {};
  const int spread = caps.fragments ? 0 : kSubgroups * unit.m * (4 * unit.n + 2 * unit.k);
  // More blocks reuse each line, and more parts repeat the products. The lines are in matrices.
  constexpr std::array<std::array<int, 3>, 7> kChoices = {
      {{2, 1, 4}, {2, 1, 2}, {1, 1, 4}, {1, 1, 2}, {1, 1, 1}, {1, 2, 1}, {1, 4, 1}}};
  int skipped = refusals;
  for (const auto& [blocks, parts, lines] : kChoices) {
    if (caps.compiles_slowly ? blocks * lines > 2 || blocks > 1 : blocks > 1 && !caps.fragments)
      continue;
    Tile tile{dtype,
              kSubgroups * caps.subgroup,
              kSubgroups * blocks * unit.m,
              lines * unit.k,
              {padded(given.head, unit.k * (given.second ? parts : 1)),
               padded(given.width, unit.k * (given.second ? 1 : parts)), given.second},
              parts,
              blocks};
    const auto& [head, width, second] = tile.sizes;
    const int buffer = tile.lines * (head / 8 + width / 8 + 3);
    const int least = std::max({tile.rows * (std::max(head, second ? width : 0) / 8 + 1),
                                tile.rows * (unit.n / 4 + 1), buffer});
    tile.buffers = 2 * buffer * kPackBytes + spread <= caps.shared_bytes && caps.fitted ? 2 : 1;
    tile.shared_packs = std::max(least, tile.buffers * buffer);
    const int kept =
        ((head + (second ? width : 0)) / 2 + tile.columns() + 3 * unit.k) * blocks * unit.m;
    const int registers =
        kept / caps.subgroup + tile.lines * (head + width) / 2 / tile.threads + kOtherRegisters;
    if (tile.shared_packs * kPackBytes + spread <= caps.shared_bytes &&
        (caps.compiles_slowly || registers <= caps.registers) && skipped-- == 0)
      return tile;
  }
  return {};
}

Tile portable_tile(const Sizes& given, const Shader& shader) {
  const Capabilities& caps = shader.caps();
  const int refusals = shader.allowance().refusals;
  constexpr int kRoomy = 128;
  // Each step halves what a thread keeps.
  const int lean =
      std::min(caps.compiles_slowly ? 2 : (caps.registers < kRoomy ? 1 : 0) + refusals, 4);
  const int own_rows = std::array{4, 4, 2, 2, 1}.at(lean);
  const int own_lines = std::array{4, 2, 2, 1, 1}.at(lean);
  const int most_columns = lean == 0 ? 128 : 64;
  Tile tile{.threads = caps.compiles_slowly ? 64 : std::min(caps.invocations / 128 * 128, 256),
            .parts = padded(given.columns(), most_columns) / most_columns,
            .head_chunk = caps.compiles_slowly || lean > 2 ? 2 : 4,
            .row_threads = caps.compiles_slowly ? 8 : 16};
  tile.rows = own_rows * tile.threads / tile.row_threads;
  tile.lines = own_lines * tile.row_threads;
  const int unit = 4 * tile.head_chunk;
  tile.sizes = {padded(given.head, unit * (given.second ? tile.parts : 1)),
                padded(given.width, unit * (given.second ? 1 : tile.parts)), given.second};
  tile.shared_packs =
      std::max((tile.rows + tile.lines) * (tile.head_chunk + 1),
               tile.rows * (tile.row_threads / 4 + 1) + tile.row_threads * tile.columns() / 4);
  return tile;
}

class Gradient {
 public:
  explicit Gradient(Shader& shader)
      : shader_(shader),
        value_(shader.value()),
        op_(*value_.as<ir::AttentionGradient>()),
        row_(value_.rank() - 2),
        batch_sizes_(value_.sizes.begin(), value_.sizes.end() - 2),
        sizes_{static_cast<int>(extent_of(op_.head).value()),
               static_cast<int>((op_.term ? value_.sizes.back() : extent_of(op_.width)).value()),
               !op_.term},
        tile_(tile_on_matrices(sizes_, op_.precision.least(), shader)
                  .value_or(portable_tile(sizes_, shader))) {}

  Dispatch generate() {
    define_sizes();
    const Index column = ir::axes_of(value_.sizes).back();
    define_load("own(int batch, int row", op_.own, op_.head, tile_.sizes.head);
    if (sizes_.second)
      define_load("own_second(int batch, int row", op_.own_second, op_.width, tile_.sizes.width);
    define_load("other(int batch, int round, int line", op_.other, op_.head, tile_.sizes.head);
    define_load("extra(int batch, int round, int line", op_.term ? op_.term : op_.other_second,
                op_.term ? column : op_.width, tile_.sizes.width);
    define_weight();
    for (const auto& [name, limit] :
         {std::pair("first_line", op_.first_line), std::pair("line_limit", op_.line_limit)}) {
      Hook hook(shader_, fmt::format("int {}(int batch, int row)", name));
      hook.finish(hook.value(ir::at(limit, coords_in(hook, "row"))));
    }
    Hook store(shader_, "void store(int batch, int row, int run, vec4 acc)");
    ir::Coords at = coords_in(store, "row");
    store_run(store, value_, 4, value_.sizes.back(), [&](const Index& position) {
      at.back() = position;
      return at;
    });
    return finish();
  }

 private:
  Dispatch finish() {
    constexpr int kWorkOfWeight = 32;
    const std::string_view kind = tile_.on_matrices() ? "matrices" : "portable";
    const Index batch = ir::product(batch_sizes_);
    const Index lines = extent_of(op_.round) * extent_of(op_.line);
    const codegen::Target& target = shader_.target();
    Dispatch dispatch =
        std::move(shader_).finish(fmt::format("attention_gradient_{}", kind), tile_.threads,
                                  batch * ceil_div(value_.sizes[row_], tile_.rows) * tile_.parts);
    dispatch.label =
        fmt::format("attention gradient {} of {}x{}x{}, {} {}x{} t{}{}", batch, value_.sizes[row_],
                    lines, sizes_.head, kind, tile_.rows, tile_.lines, tile_.threads,
                    tile_.parts > 1 ? fmt::format(" parts {}", tile_.parts) : "");
    const int depth = sizes_.head + (sizes_.second ? sizes_.width : 0);
    const auto met = static_cast<double>(target.bound(lines));
    dispatch.flops =
        2 * met *
        static_cast<double>(target.bound(batch * value_.sizes[row_]) * (depth + sizes_.columns()));
    dispatch.work = 2 * met *
                    static_cast<double>(dispatch.most_groups * tile_.rows *
                                        (depth + tile_.columns() + kWorkOfWeight));
    return dispatch;
  }

  void define_sizes() {
    const bool limited =
        !op_.first_line.is(0) || !op_.line_limit.same(from_index(extent_of(op_.line)));
    shader_.define("ROWS", shader_.uniform(value_.sizes[row_]));
    shader_.define("LINES", shader_.uniform(extent_of(op_.line)));
    shader_.define("ROUNDS", extent_of(op_.round));
    shader_.define("LIMITED", limited ? 1 : 0);
    if (limited) shader_.define("BATCH", shader_.uniform(ir::product(batch_sizes_)));
    shader_.define("ROWS_ARE_QUERIES", op_.rows_are_queries ? "true" : "false");
    shader_.define("SECOND", sizes_.second ? 1 : 0);
    shader_.define("HEAD_SIZE", tile_.sizes.head);
    shader_.define("WIDTH", tile_.sizes.width);
    shader_.define("COLUMNS", tile_.columns());
    shader_.define("PARTS", tile_.parts);
    shader_.define("RESULT_QUADS", ceil_div(sizes_.columns(), 4));
    shader_.define("TILE_M", tile_.rows);
    shader_.define("TILE_N", tile_.lines);
    shader_.define("SHARED_PACKS", tile_.shared_packs);
    const bool rolled = shader_.caps().compiles_slowly ||
                        (!tile_.on_matrices() && shader_.allowance().refusals > 0);
    shader_.define("UNROLL", rolled ? "[[dont_unroll]]" : "[[unroll]]");
    if (!tile_.on_matrices()) {
      shader_.prefer_subgroups(shader_.caps().most_threads(shader_.caps().subgroup) >= tile_.threads
                                   ? shader_.caps().subgroup
                                   : 0);
      shader_.define("HEAD_CHUNK", tile_.head_chunk);
      return shader_.define("ROW_THREADS", tile_.row_threads);
    }
    shader_.use_subgroups(tile_.threads, shader_.caps().subgroup);
    use_matrix_elements(shader_, tile_.dtype);
    shader_.define("BLOCKS", tile_.blocks);
    shader_.define("BUFFERS", tile_.buffers);
  }

  ir::Coords coords_in(Hook& hook, const char* row) const {
    ir::Coords at = ir::unflatten(hook.variable("batch", ir::product(batch_sizes_)), batch_sizes_);
    at.push_back(hook.variable(row, value_.sizes[row_]));
    at.emplace_back();
    return at;
  }

  /// `expr` in the variables of a hook, which has those that it needs.
  Expr within(Hook& hook, const Expr& expr, const ir::Coords& at, const char* line) const {
    const Expr of_round =
        ir::bind(ir::at(expr, at), op_.round, hook.variable("round", extent_of(op_.round)));
    return ir::bind(of_round, op_.line, hook.variable(line, extent_of(op_.line)));
  }

  void watch(Hook& hook, const Expr& element) const {
    if (tile_.dtype == DType::Float16 && op_.precision.narrowed) hook.watch_range(element);
  }

  void define_load(std::string_view start, const Expr& operand, const Index& along,
                   int padded_size) {
    Hook hook(shader_, fmt::format("uvec4 load_{}, int pack)", start));
    const int pack = kPackBytes / static_cast<int>(item_size(tile_.dtype));
    const Index first = hook.variable("pack", padded_size / pack) * pack;
    ir::Coords at = coords_in(hook, "row");
    const Index position = hook.variable("unused", extent_of(along));
    at.back() = position;
    const Expr element = within(
        hook,
        along == ir::axes_of(value_.sizes).back() ? operand : ir::bind(operand, along, position),
        at, "line");
    std::vector<Expr> elements;
    for (int i = 0; i < pack; ++i) {
      elements.push_back(guard(ir::less(first + i, extent_of(along)),
                               ir::bind(element, position, first + i), ir::real(0)));
      watch(hook, elements.back());
    }
    hook.finish(pack_elements(hook, elements, tile_.dtype));
  }

  void define_weight() {
    Hook statistics(shader_, "vec4 statistics(int batch, int round, int query)");
    const ir::Coords query = coords_in(statistics, "query");
    std::vector<std::string> names;
    for (const Expr& one : op_.statistics)
      names.push_back(statistics.value(within(statistics, one, query, "query")));
    statistics.finish(fmt::format("vec4({}, 0.0)", fmt::join(names, ", ")));

    Hook hook(shader_,
              "float weight(int batch, int round, int row, int line, float product, float second, "
              "vec4 statistics)");
    Expr weight = within(hook, op_.weight, coords_in(hook, "row"), "line");
    const auto name = [&](const Expr& marker, std::string text) {
      weight = ir::replace(weight, marker, hook.named(std::move(text), DType::Float32));
    };
    name(ir::second_result(), "second");
    name(ir::result(DType::Float32), "product");
    for (int i = 0; i < count(names); ++i)
      name(ir::AttentionGradient::kernel_value(i), fmt::format("statistics[{}]", i));
    watch(hook, weight);
    hook.finish(hook.value(weight));
  }

  Shader& shader_;
  const ir::Value& value_;
  const ir::AttentionGradient& op_;
  int row_;  ///< the axis
  ir::Shape batch_sizes_;
  Sizes sizes_;
  Tile tile_;
};

}  // namespace

Dispatch attention_gradient(Shader shader) { return Gradient(shader).generate(); }

}  // namespace pumice::kernels
