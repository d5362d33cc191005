// The hooks of the matmul_*.glsl files.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "kernels/gemm.h"
#include "kernels/kernels.h"

namespace pumice::kernels {

using Kernel = Tiling::Kernel;

namespace {

constexpr std::array kLower = {'a', 'b', 'c'};
constexpr std::array kUpper = {'A', 'B', 'C'};

class TiledMatmul {
 public:
  TiledMatmul(Shader& shader, const Tiling& tiling)
      : shader_(shader),
        tiling_(tiling),
        matrices_(shader.graph(), shader.id()),
        problem_(matrices_.problem(shader.target().symbols, shader.caps())),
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
    if (tiling_.kernel != Kernel::Portable) shader_.use_subgroups(tiling_.threads);
    define_tiled();

    constexpr std::array kFiles = {"", "matmul_portable", "matmul_khr", "matmul_nv"};
    const Index groups = matrices_.batch() * ceil_div(m, tiling_.m) * ceil_div(n, tiling_.n);
    Dispatch dispatch = std::move(shader_).finish(
        kFiles.at(static_cast<std::size_t>(tiling_.kernel)), tiling_.threads, groups);
    dispatch.label = fmt::format("matmul {}, {}", problem_.describe(), tiling_.describe());
    dispatch.flops = problem_.flops();
    return dispatch;
  }

 private:
  void define_tiled() {
    const Staging staging = staging_of(problem_, tiling_, shader_.caps());
    constexpr int kBandRows = 1024;
    shader_.define("TILE_N", tiling_.n);
    shader_.define("TILE_K", tiling_.k);
    shader_.define("PART_M", tiling_.part_m);
    shader_.define("PART_N", tiling_.part_n);
    shader_.define("SLICES", tiling_.slices);
    shader_.define("BAND", kBandRows / tiling_.m);
    shader_.define("SHARED_PACKS", staging.packs);
    const bool long_loop = has_long_loop(tiling_, matrices_.k().range().lo);
    shader_.define("LONG_LOOP", long_loop ? "true" : "false");
    shader_.define("UNROLLED_PACKS", shader_.caps().compiles_slowly ? 1 : 8);
    shader_.define("BUFFERS", tiling_.buffers);
    shader_.define("BUFFER_PACKS", staging.buffer_packs);
    shader_.define("ACC_STAGED", staging.acc ? 1 : 0);
    for (const int side : {0, 1}) {
      const bool staged = side == 0 ? staging.a : staging.b;
      shader_.define(fmt::format("{}_STAGED", kUpper.at(side)), staged ? 1 : 0);
      shader_.define(fmt::format("{}_ALONG_K", kUpper.at(side)),
                     matrices_.along_k(side) ? "true" : "false");
      const bool across = side == 0 ? staging.across_a : staging.across_b;
      shader_.define(fmt::format("{}_ACROSS", kUpper.at(side)), across ? 1 : 0);
      if (across)
        define_load_across(side);
      else
        staged ? define_load(side) : define_plain(side);
    }
    define_store(can_hold_loads());
    shader_.define("INTEGERS", problem_.integer ? 1 : 0);
    if (problem_.integer) {
      shader_.require_extension(tiling_.kernel == Kernel::Portable
                                    ? "GL_EXT_integer_dot_product"
                                    : "GL_EXT_shader_explicit_arithmetic_types_int8");
    }
    if (tiling_.kernel == Kernel::Portable) return;

    use_matrices(shader_, matrix_for(problem_, shader_.caps()));
    if (tiling_.kernel != Kernel::Nv) return;
    shader_.require_extension("GL_NV_cooperative_matrix2");
    shader_.define("K", shader_.uniform(matrices_.k()));
    if (staging.acc) return;
    define_plain(2);
    shader_.define("C_NARROWED", matrices_.value().is_narrowed() ? 1 : 0);
    if (matrices_.value().is_narrowed()) shader_.use_overflow();
    Hook hook(shader_, "float epilogue(int batch, int row, int column, float sum)");
    hook.finish(hook.value(epilogue(coords_in(hook), hook.named("sum", DType::Float32))));
  }

  bool rounds_operands() const { return !problem_.integer && tiling_.kernel != Kernel::Portable; }

  ir::Coords coords_in(Hook& hook) const {
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index row = hook.variable("row", matrices_.lines(0));
    return matrices_.coords(batch, row, hook.variable("column", matrices_.lines(1)));
  }

  Expr epilogue(const ir::Coords& at, const Expr& sum) const {
    return ir::at(ir::replace(matrices_.value().body(), ir::result(DType::Float32), sum), at);
  }

  void define_load(int side) {
    const bool holds = side == 1 && ir::quantized_bits(matrices_.operand(1, 0, 0, 0)) != 0;
    Hook hook(shader_,
              fmt::format("uvec4 load_{}(int batch, int line, int pack{})", kLower.at(side),
                          holds ? ", const bool early, inout uvec4 held[HELD_B]" : ""));
    if (holds) hook.hold_loads();
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index line = hook.variable("line", matrices_.lines(side));
    const Index pack =
        hook.variable("pack", ceil_div(matrices_.k(), tiling_.k) * (tiling_.k / pack_));
    std::vector<Expr> elements;
    for (int i = 0; i < pack_; ++i) {
      const Index k = pack * pack_ + i;
      elements.push_back(
          guard(ir::less(k, matrices_.k()), matrices_.operand(side, batch, line, k), ir::real(0)));
    }
    const auto run = ir::as_quantized_run(elements);
    if (rounds_operands()) watch_operands(hook, matrices_.value(), elements);
    if (problem_.integer) {
      hook.finish(pack_bytes(hook, elements));
    } else if (run && run->bits == 4 && pack_ == 8) {
      const std::array parts{hook.value(run->words[0]), hook.value(run->zero_point),
                             hook.value(run->scale)};
      hook.finish(fmt::format("nibbles_decode({})", fmt::join(parts, ", ")));
    } else {
      hook.finish(pack_elements(hook, elements));
    }
    if (holds) shader_.define("HELD_B", hook.held());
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
    const Index first = hook.variable("pack", matrices_.lines(side) / pack_) * pack_;
    const Index k = hook.variable("k", ceil_div(matrices_.k(), tiling_.k) * tiling_.k);
    std::vector<Expr> elements;
    for (int i = 0; i < pack_; ++i) {
      elements.push_back(guard(ir::less(k, matrices_.k()),
                               matrices_.operand(side, batch, first + i, k), ir::real(0)));
    }
    if (rounds_operands()) watch_operands(hook, matrices_.value(), elements);
    hook.finish(pack_elements(hook, elements));
  }

  void define_plain(int side) {
    Hook hook(shader_, fmt::format("int {}_start(int batch)", kLower.at(side)));
    const auto plain = matrices_.plain(side, hook.variable("batch", matrices_.batch())).value();
    // The masks tell the driver that it may use 16-byte loads.
    hook.finish(hook.index(plain.start + shader_.start(plain.value)) + " & ~7");
    const bool half = shader_.graph()[plain.value].stored == DType::Float16;
    const bool even = matrices_.lines(side % 2).multiple_of(side == 1 ? tiling_.n : tiling_.m) &&
                      (side == 2 ? matrices_.lines(1).multiple_of(tiling_.n)
                                 : matrices_.k().multiple_of(tiling_.k));
    const auto define = [&](const char* name, std::string_view text) {
      shader_.define(fmt::format("{}_{}", kUpper.at(side), name), text);
    };
    define("DATA",
           shader_.buffer(plain.value, half ? codegen::Access::Halves : codegen::Access::Floats));
    define("TYPE", half ? "float16_t" : "float");
    define("STRIDE", fmt::format("({} & ~7)", shader_.uniform(plain.stride)));
    define("RAGGED", even ? "false" : "true");
  }

  bool can_hold_loads() const {
    return !matrices_.value().layout.is_texture() && !shader_.caps().compiles_slowly &&
           matrices_.lines(1).multiple_of(4) && loads_can_be_held(matrices_.value().body());
  }

  void define_store(bool holds) {
    Hook hook(shader_, fmt::format("void store_c(int batch, int row, int quad, vec4 acc{})",
                                   holds ? ", const bool early, inout uvec4 held[HELD]" : ""));
    if (holds) hook.hold_loads();
    const Index& n = matrices_.lines(1);
    std::vector<std::string> outside;
    if (!matrices_.lines(0).multiple_of(tiling_.m)) outside.emplace_back("row >= M");
    if (!n.multiple_of(tiling_.n)) outside.emplace_back("quad * 4 >= N");
    if (!outside.empty()) hook.line(fmt::format("if ({}) return;", fmt::join(outside, " || ")));
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index row = hook.variable("row", matrices_.lines(0));
    store_quad(hook, matrices_.value(), n,
               [&](const Index& column) { return matrices_.coords(batch, row, column); });
    shader_.define("HELD", holds ? std::max(hook.held(), 1) : 0);
  }

  Shader& shader_;
  const Tiling& tiling_;
  Gemm matrices_;
  Problem problem_;
  int pack_;  ///< elements in one load
};

}  // namespace

Dispatch matmul(Shader shader, const Tiling& tiling) {
  if (tiling.kernel == Kernel::Matvec) return matvec(std::move(shader), tiling);
  return TiledMatmul(shader, tiling).generate();
}

}  // namespace pumice::kernels
