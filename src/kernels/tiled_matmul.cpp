// The hooks of the matmul_*.glsl files.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "kernels/gemm.h"
#include "kernels/kernels.h"

namespace pumice::kernels {

using MatmulKernel = Tiling::Kernel;

namespace {

constexpr std::array kLower = {'a', 'b'};
constexpr std::array kUpper = {'A', 'B'};

class TiledMatmul {
 public:
  TiledMatmul(Shader& shader, const Tiling& tiling)
      : shader_(shader),
        tiling_(tiling),
        matrices_(shader.graph(), shader.id()),
        problem_(matrices_.problem(shader.target().symbols, shader.caps())),
        staging_(staging_of(problem_, tiling, shader.caps())),
        pack_(pack_size(problem_, tiling, shader.caps())) {}

  Dispatch generate() {
    const Index& m = matrices_.lines(0);
    const Index& n = matrices_.lines(1);
    shader_.define("M", shader_.uniform(m));
    shader_.define("N", shader_.uniform(n));
    shader_.define("PACKS", shader_.uniform(ceil_div(matrices_.k(), pack_)));
    shader_.define("PACK_SIZE", pack_);
    shader_.define("TILE_M", tiling_.m);
    shader_.define("STAGES", tiling_.stages);
    define_tile();
    define_is_idle();
    tiling_.kernel == MatmulKernel::Fragments ? define_fragments() : define_staged();

    constexpr std::array kFiles = {"", "matmul_portable", "matmul_khr", "matmul_fragments"};
    const Index groups = matrices_.batch() * ceil_div(m, tiling_.m) * ceil_div(n, tiling_.n);
    Dispatch dispatch = std::move(shader_).finish(
        kFiles.at(static_cast<std::size_t>(tiling_.kernel)), tiling_.threads, groups);
    dispatch.label = fmt::format("matmul {}, {}", problem_.describe(), tiling_.describe());
    dispatch.flops = problem_.flops();
    dispatch.work = 2.0 *
                    static_cast<double>(dispatch.most_groups * round_up(problem_.k, tiling_.k)) *
                    tiling_.m * tiling_.n;
    return dispatch;
  }

 private:
  void define_tile() {
    constexpr int kBandRows = 1024;
    shader_.define("TILE_N", tiling_.n);
    shader_.define("TILE_K", tiling_.k);
    shader_.define("PART_M", tiling_.part_m);
    shader_.define("PART_N", tiling_.part_n);
    shader_.define("SLICES", tiling_.slices);
    shader_.define("BAND", kBandRows / tiling_.m);
    shader_.define("SHARED_PACKS", staging_.packs);
    shader_.define("BUFFERS", tiling_.buffers);
    shader_.define("BUFFER_PACKS", staging_.buffer_packs);
  }

  void define_is_idle() {
    const Expr& idle = matrices_.value().as<ir::Matmul>()->idle;
    Hook hook(shader_, "bool is_idle(int batch)");
    const ir::Coords at = matrices_.coords(hook.variable("batch", matrices_.batch()), 0, 0);
    hook.finish(idle ? hook.value(ir::at(idle, at)) : "false");
  }

  void define_staged() {
    const bool long_loop = has_long_loop(tiling_, matrices_.k().range().lo);
    shader_.define("LONG_LOOP", long_loop ? "true" : "false");
    // A loop of more multiplications than this no longer fits the instruction cache.
    constexpr int kMostUnrolled = 1024;
    const int most = std::clamp(kMostUnrolled / (tiling_.part_m * tiling_.part_n), 4,
                                shader_.caps().compiles_slowly ? 4 : 32);
    shader_.define("UNROLLED", tiling_.unrolled != 0 ? tiling_.unrolled : most);
    shader_.define("ROLLED", tiling_.unrolled != 0 ? "[[dont_unroll]]" : "");
    shader_.define("PREFETCHES", tiling_.prefetches ? 1 : 0);
    shader_.define("ACC_STAGED", staging_.acc ? 1 : 0);
    shader_.define("INTEGERS", problem_.is_integer() ? 1 : 0);
    for (const int side : {0, 1}) {
      shader_.define(fmt::format("{}_ALONG_K", kUpper.at(side)),
                     matrices_.along_k(side) ? "true" : "false");
      const bool across = side == 0 ? staging_.across_a : staging_.across_b;
      shader_.define(fmt::format("{}_ACROSS", kUpper.at(side)), across ? 1 : 0);
      across ? define_load_across(side) : define_load(side);
    }
    define_store(4, "vec4 acc");
    if (tiling_.kernel == MatmulKernel::Khr) {
      shader_.use_subgroups(tiling_.threads, tiling_.subgroup);
      return use_matrices(shader_, matrix_for(problem_, shader_.caps()), problem_.dtype);
    }
    shader_.prefer_subgroups(tiling_.subgroup);
    use_half_dot(shader_, packed_dtype() == DType::Float16 && !tiling_.halves);
    shader_.define("HALVES", tiling_.halves ? 1 : 0);
    if (tiling_.halves) use_float16(shader_);
    shader_.define("MIXED_SIGNS", shader_.caps().integer_dot == IntegerDot::Mixed ? 1 : 0);
    if (problem_.is_integer()) shader_.require_extension("GL_EXT_integer_dot_product");
  }

  void define_fragments() {
    const int group = tiling_.part_n % 32 == 0 ? 4 : 2;
    const bool float16 = problem_.dtype == DType::Float16;
    shader_.define("GROUP_SIZE", group);
    shader_.define("SPAN", span_of(problem_, tiling_));
    shader_.define("MERGED", staging_.merged_runs);
    // With nothing of A held from one step to the next, the largest parts no longer spill.
    const bool crowded = tiling_.part_m == 64 && tiling_.part_n == 64 && problem_.plain_a;
    shader_.define("STASHES_LAST", crowded && tiling_.buffers > 0 ? 1 : 0);
    shader_.define("EMULATED", shader_.caps().emulates_fragments ? 1 : 0);
    if (shader_.caps().emulates_fragments) {
      shader_.define("UNPACK", float16 ? "unpackHalf2x16" : "unpack_bfloats");
    } else {
      shader_.use_subgroups(tiling_.threads, kFragmentLanes);
      use_matrices(shader_, shader_.caps().matrix, problem_.dtype);
      shader_.require_extension("GL_EXT_spirv_intrinsics");
      shader_.define("OperandPair", float16 ? "f16vec2" : "bf16vec2");
    }
    define_load(0);
    define_load_group(group);
    define_store(2 * group, "float acc[RUN]");
  }

  /// What the operands are in shared memory or in fragments.
  DType packed_dtype() const { return pack_ == 4 ? DType::Float32 : problem_.dtype; }

  /// With Fragments, a lane has neighbouring packs for the `span` chunks from a multiple of that
  /// on.
  Index pack_in(Hook& hook, std::optional<int> in_span = {}) const {
    const Index steps = ceil_div(matrices_.k(), tiling_.k);
    if (tiling_.kernel != MatmulKernel::Fragments)
      return hook.variable("pack", steps * (tiling_.k / pack_));
    const int span = span_of(problem_, tiling_);
    const ir::Shape sizes{steps, tiling_.k / kFragmentK / span, kFragmentK / pack_, span};
    const ir::Coords at{hook.variable("pack.x", sizes[0]),
                        hook.variable("udiv(pack.y, SPAN)", sizes[1]),
                        hook.variable("pack.z", sizes[2]),
                        in_span ? *in_span : hook.variable("umod(pack.y, SPAN)", span)};
    return ir::flatten(at, sizes);
  }

  Expr element(int side, const Index& batch, const Index& line, const Index& k) const {
    return padded_operand(side, k, matrices_.k(), [&](const Index& at) {
      return matrices_.operand(side, batch, line, at);
    });
  }

  std::string packed(Hook& hook, const std::vector<Expr>& elements) {
    const DType dtype = packed_dtype();
    if (dtype == DType::Int8) return pack_bytes(hook, elements);
    if (dtype != DType::Float16) return pack_elements(hook, elements, dtype);
    watch_operands(hook, matrices_.value(), elements);
    const std::vector<ir::QuantizedRun> runs = ir::quantized_runs(elements);
    if (!are_octets(runs) || !shader_.caps().float16) return pack_elements(hook, elements, dtype);
    use_float16(shader_);
    const ir::Scaling& scaling = runs[0].scaling;
    const std::array parts{octet_of(hook, runs[0], 0), hook.value(scaling.scale),
                           hook.value(scaling.offset ? scaling.offset : ir::real(0))};
    return fmt::format("nibbles_decode({})", fmt::join(parts, ", "));
  }

  std::string pack_along_k(Hook& hook, int side, const Index& batch, const Index& line,
                           const Index& pack) {
    std::vector<Expr> elements;
    for (int i = 0; i < pack_; ++i)
      elements.push_back(element(side, batch, line, pack * pack_ + i));
    return packed(hook, elements);
  }

  void define_load(int side) {
    const bool holds = side == 1 && ir::quantized_bits(matrices_.operand(1, 0, 0, 0)) != 0;
    Hook hook(shader_, fmt::format("uvec4 load_{}(int batch, int line, {} pack{})", kLower.at(side),
                                   tiling_.kernel == MatmulKernel::Fragments ? "ivec3" : "int",
                                   holds ? ", const bool early, inout uvec4 held[HELD_B]" : ""));
    if (holds) hook.hold_loads();
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index line = hook.variable("line", matrices_.lines(side));
    hook.finish(pack_along_k(hook, side, batch, line, pack_in(hook)));
    if (holds) shader_.define("HELD_B", hook.held());
  }

  /// Columns that are loaded together become vectors, even if memory runs across them.
  void define_load_group(int size) {
    Hook hook(shader_,
              "void load_b(int batch, int group, ivec3 pack, const bool early, "
              "inout uvec4 held[HELD_B], out uvec4 packs[SPAN * GROUP_SIZE])");
    const Index& n = matrices_.lines(1);
    const int span = span_of(problem_, tiling_);
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index first = hook.variable("group", ceil_div(n, size)) * size;
    const Index pack = pack_in(hook, 0);
    // Converting or decoding at once would stall until the loads arrive.
    const Expr any = element(1, batch, first, pack * pack_);
    const auto in_texture = [&](ir::ValueId id) { return shader_.graph()[id].layout.is_texture(); };
    const bool holds = loads_can_be_held(any, problem_.quantized_bits != 0 ? 8 : 4) &&
                       std::ranges::none_of(ir::sources_of(any), in_texture);
    holds ? hook.hold_loads() : hook.open("if (early)");
    for (int i = 0; i < span * size; ++i) {
      const Index own = first + i % size;
      const Index column = n.multiple_of(size) ? own : min(own, n - 1);
      hook.line(fmt::format("{}[{}] = {};", holds ? "packs" : "held", i,
                            pack_along_k(hook, 1, batch, column, pack + i / size)));
    }
    if (!holds) {
      hook.close();
      hook.line("packs = held;");
    }
    hook.finish();
    shader_.define("HELD_B", holds ? std::max(hook.held(), 1) : span * size);
  }

  std::string pack_bytes(Hook& hook, std::span<const Expr> elements) const {
    std::vector<std::string> words(4, "0u");
    for (int word = 0; word < count(elements) / 4; ++word) {
      std::vector<Expr> loaded;
      std::vector<Expr> filled;
      for (const Expr& element : elements.subspan(4L * word, 4)) {
        const Int8Parts parts = as_int8(shader_.graph(), element).value();
        loaded.push_back(parts.loaded);
        filled.push_back(parts.filled);
      }
      const bool alike =
          std::ranges::all_of(filled, [&](const Expr& one) { return one.same(filled[0]); });
      words[word] =
          fmt::format("{} | {}", hook.packed(DType::Int8, loaded),
                      alike ? fmt::format("uint({} & 0xff) * 0x01010101u", hook.value(filled[0]))
                            : hook.packed(DType::Int8, filled));
    }
    return fmt::format("uvec4({})", fmt::join(words, ", "));
  }

  void define_load_across(int side) {
    Hook hook(shader_, fmt::format("uvec4 load_{}(int batch, int pack, int k)", kLower.at(side)));
    const Index batch = hook.variable("batch", matrices_.batch());
    // The portable kernel has a word for each line, however many elements that holds.
    const int lines = tiling_.kernel == MatmulKernel::Portable ? 4 : pack_;
    const int depth = pack_ / lines;
    const Index first = hook.variable("pack", matrices_.lines(side) / lines) * lines;
    const Index k =
        hook.variable("k", ceil_div(matrices_.k(), tiling_.k) * (tiling_.k / depth)) * depth;
    std::vector<Expr> elements;
    for (int i = 0; i < pack_; ++i)
      elements.push_back(element(side, batch, first + i / depth, k + i % depth));
    hook.finish(packed(hook, elements));
  }

  /// `acc` declares the accumulators of `width` neighbouring columns.
  void define_store(int width, std::string_view acc) {
    Hook hook(shader_, fmt::format("void store_c(int batch, int row, int run, {}, const bool "
                                   "early, inout uvec4 held[HELD])",
                                   acc));
    const Index& n = matrices_.lines(1);
    if (!matrices_.value().layout.is_texture() && may_load_early(shader_) && n.multiple_of(4) &&
        loads_can_be_held(matrices_.value().body()))
      hook.hold_loads();
    else
      hook.line("if (early) return;");
    // Early loads are made without a branch, so that the driver joins those that are alike.
    const auto limit = [&](std::string_view name, std::string_view end) {
      hook.line(fmt::format("if (!early && {0} >= {1}) return;", name, end));
      hook.line(fmt::format("if (early) {0} = min({0}, {1} - 1);", name, end));
    };
    if (!matrices_.lines(0).multiple_of(tiling_.m)) limit("row", "M");
    if (!n.multiple_of(tiling_.n)) limit("run", fmt::format("ceil_div(N, {})", width));
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index row = hook.variable("row", matrices_.lines(0));
    store_run(hook, matrices_.value(), width, n,
              [&](const Index& column) { return matrices_.coords(batch, row, column); });
    shader_.define("HELD", std::max(hook.held(), 1));
  }

  Shader& shader_;
  const Tiling& tiling_;
  Gemm matrices_;
  Problem problem_;
  Staging staging_;
  int pack_;  ///< elements in one load
};

}  // namespace

Dispatch matmul(Shader shader, const Tiling& tiling) {
  const Capabilities& caps = shader.caps();
  const Problem problem = Gemm(shader.graph(), shader.id()).problem(shader.target().symbols, caps);
  Dispatch dispatch = tiling.kernel == MatmulKernel::Matvec
                          ? matvec(std::move(shader), tiling)
                          : TiledMatmul(shader, tiling).generate();
  dispatch.pressure = pressure_of(footprint_of(problem, tiling, caps), caps);
  dispatch.wants_waves = true;
  return dispatch;
}

}  // namespace pumice::kernels
