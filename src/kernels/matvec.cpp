// The hooks of matvec.glsl.
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/analysis.h"
#include "kernels/gemm.h"
#include "kernels/kernels.h"
#include "kernels/row_reducer.h"

namespace pumice::kernels {

namespace {

using Exprs = std::vector<Expr>;

/// The scaling of quantized weights is applied once for each run, to its sum.
Expr dot(std::span<const Expr> a, const Exprs& weights) {
  const auto products = [&](const Exprs& b) {
    Expr sum = a[0] * b[0];
    for (int i = 1; i < count(b); ++i) sum = sum + a[i] * b[i];
    return sum;
  };
  const std::vector<ir::QuantizedRun> runs = ir::quantized_runs(weights);
  if (runs.empty()) return products(weights);
  Expr all;
  for (const ir::QuantizedRun& run : runs) {
    const auto& [scale, zero_point, offset] = run.scaling;
    Expr total = a[0];
    for (int i = 1; i < count(run.levels); ++i) total = total + a[i];
    Expr sum = products(run.levels);
    sum = (zero_point.is(0) ? sum : sum + total * -zero_point) * scale;
    if (offset) sum = sum + total * offset;
    all = all ? all + sum : sum;
    a = a.subspan(run.levels.size());
  }
  return all;
}

std::string dot_in_halves(Hook& hook, int row, const std::vector<ir::QuantizedRun>& runs,
                          bool into_float) {
  std::vector<std::string> terms;
  int vector = 0;
  for (const ir::QuantizedRun& run : runs) {
    std::string products = into_float ? "0.0" : "f16vec2(0)";
    std::string inputs = products;
    for (int i = 0; i < count(run.octets); ++i) {
      const std::string a = fmt::format("a[{}][{}]", row, vector++);
      products = fmt::format("nibbles_dot({}, {}, {})", octet_of(hook, run, i), a, products);
      inputs = fmt::format("nibbles_sum({}, {})", a, inputs);
    }
    terms.push_back(fmt::format("nibbles_total({}) * ({} * nibbles_unit({}))", products,
                                hook.value(run.scaling.scale), coding_of(run)));
    if (run.scaling.offset)
      terms.push_back(
          fmt::format("nibbles_total({}) * {}", inputs, hook.value(run.scaling.offset)));
  }
  return fmt::to_string(fmt::join(terms, " + "));
}

std::string dot_by_words(Hook& hook, int row, std::span<const Expr> weights) {
  std::string acc = "0.0";
  for (int i = 0; i < count(weights) / 2; ++i) {
    acc = fmt::format("add_dot(a[{}][{}][{}], {}, {})", row, i / 4, i % 4,
                      hook.packed(DType::Float16, weights.subspan(2L * i, 2)), acc);
  }
  return acc;
}

class Matvec {
 public:
  Matvec(Shader& shader, const Tiling& tiling)
      : shader_(shader),
        tiling_(tiling),
        matrices_(shader.graph(), shader.id()),
        problem_(matrices_.problem(shader.target().symbols, shader.caps())),
        pack_(tiling.k / tiling.slices),
        packs_(ceil_div(matrices_.k(), pack_)) {
    if (problem_.n < problem_.m) matrices_.transpose();
    const Index pack = Index::var(shader.graph().next_var, packs_);
    const Index column = Index::var(shader.graph().next_var + 1, matrices_.lines(1));
    halves_ = tiling.halves;
    for (int side = 1; side <= last_side(); ++side)
      halves_ = halves_ && are_octets(ir::quantized_runs(elements(side, 0, column, pack)));
    if (halves_) use_float16(shader);
    dots_ = shader.caps().half_dot && problem_.dtype == DType::Float16 &&
            (halves_ || (problem_.plain_a && problem_.plain_b && is_stored_as_halves()));
  }

  Dispatch generate() {
    shader_.use_subgroups(tiling_.threads, tiling_.subgroup);
    use_half_dot(shader_, dots_);
    shader_.define("M", shader_.uniform(matrices_.lines(0)));
    shader_.define("N", shader_.uniform(matrices_.lines(1)));
    shader_.define("PACKS", shader_.uniform(packs_));
    shader_.define("VECTORS", pack_ / per_vector());
    shader_.define("TILE_M", tiling_.m);
    shader_.define("TILE_N", tiling_.n);
    shader_.define("LANES", tiling_.slices);
    shader_.define("COLUMNS", tiling_.part_n);
    shader_.define("ROLLED", shader_.loop_hint());
    shader_.define("STAGES", tiling_.stages);
    shader_.define("SUM", problem_.paired ? "vec2" : "float");
    shader_.define("STAGED_A", tiling_.stages_row ? 1 : 0);
    shader_.define("ROW_THREADS", "THREADS");
    shader_.define("THREAD_STRIDE", 1);
    tiling_.stages_row ? define_prepare() : define_load();
    define_multiply();
    shader_.define("HALVES", halves_ ? 1 : 0);
    // A second set of registers lets the next loads go out before these weights are decoded.
    const bool doubles = halves_ && shader_.caps().fitted && tiling_.part_n * tiling_.stages <= 2;
    shader_.define("LOADS_FIRST", doubles ? "true" : "false");
    const bool narrows = halves_ && problem_.narrowed && tiling_.m == 1;
    shader_.define("NARROWS_A", narrows ? "true" : "false");
    if (halves_) define_wide_sum();
    define_store();
    Dispatch dispatch = std::move(shader_).finish(
        "matvec", tiling_.threads, matrices_.batch() * ceil_div(matrices_.lines(1), tiling_.n));
    dispatch.label = fmt::format("matmul {}, {}", problem_.describe(), tiling_.describe());
    dispatch.work = dispatch.flops = problem_.flops();
    return dispatch;
  }

 private:
  Expr within_k(const Index& k, const Expr& element) const {
    return guard(ir::less(k, matrices_.k()), element, ir::real(0));
  }

  int last_side() const { return problem_.paired ? 2 : 1; }
  /// The elements of A in 16 bytes.
  int per_vector() const { return halves_ || dots_ ? 8 : 4; }

  bool is_stored_as_halves() const {
    for (int side = 0; side <= last_side(); ++side)
      if (!ir::holds_exactly(shader_.graph(), matrices_.operand(side, 0, 0, 0), DType::Float16))
        return false;
    return true;
  }

  Exprs elements(int side, const Index& batch, const Index& line, const Index& pack) const {
    Exprs all;
    for (int i = 0; i < pack_; ++i) {
      const Index k = pack * pack_ + i;
      all.push_back(within_k(k, matrices_.operand(side, batch, line, k)));
    }
    return all;
  }

  std::string vector_at(Hook& hook, const Exprs& elements, int first) const {
    return pack_elements(hook, {elements.begin() + first, elements.begin() + first + per_vector()},
                         halves_ || dots_ ? DType::Float16 : DType::Float32);
  }

  void define_prepare() {
    Hook hook(shader_, "void prepare(int batch, int row_thread)");
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index& k_var = matrices_.value().as<ir::Matmul>()->k;
    RowReducer reducer(shader_, hook, tiling_.threads,
                       matrices_.k().value() >= 8LL * tiling_.threads ? 8 : per_vector());
    const Expr row = matrices_.operand(0, batch, 0, k_var);
    // Loads come back in their order, so those of the weights would hold these up.
    if (matrices_.k().multiple_of(pack_)) {
      reducer.load_ahead(row, matrices_.k(), [&](const Expr& load, const Index& k) {
        return ir::bind(load, k_var, k);
      });
    }
    hook.line("start_loads();");
    const Expr vector = reducer.with_reductions_done({row}, [&](const Expr& reduction) {
      return !ir::uses_var(reduction, k_var.as_atom()->id);
    })[0];
    reducer.share_out(packs_ * pack_, [&](const ir::Coords& positions, const Expr& valid) {
      Exprs elements;
      for (const Index& k : positions)
        elements.push_back(
            within_k(k, reducer.with_loaded(ir::bind(vector, k_var, k), packs_ * pack_)));
      if (!valid.is(1)) hook.open(fmt::format("if ({})", hook.value(valid)));
      for (int i = 0; i < count(elements); i += per_vector()) {
        const std::string words = vector_at(hook, elements, i);
        hook.line(fmt::format("STAGED({}) = {};", hook.index(positions[i] / per_vector()), words));
      }
      if (!valid.is(1)) hook.close();
    });
    hook.finish();
  }

  void define_load() {
    Hook hook(shader_, "void load_a(int batch, const int row, int pack)");
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index row = hook.variable("min(row, M - 1)", matrices_.lines(0));
    const Exprs a = elements(0, batch, row, hook.variable("pack", packs_));
    for (int i = 0; i < pack_; i += per_vector())
      hook.line(fmt::format("a[row][{}] = {};", i / per_vector(), vector_at(hook, a, i)));
    hook.finish();
  }

  void define_multiply() {
    Hook hook(shader_,
              "void multiply(int batch, int column, int pack, const bool early, "
              "inout uvec4 held[HELD], inout SUM acc[TILE_M])");
    hook.hold_loads();
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index column = hook.variable("column", matrices_.lines(1));
    const Index pack = hook.variable("pack", packs_);
    for (int row = 0; row < tiling_.m; ++row) {
      Exprs a;
      for (int i = 0; i < pack_; ++i) {
        a.push_back(hook.named(fmt::format("uintBitsToFloat(a[{}][{}][{}])", row, i / 4, i % 4),
                               DType::Float32));
      }
      std::vector<std::string> acc;
      for (int side = 1; side <= last_side(); ++side) {
        const Exprs b = elements(side, batch, column, pack);
        if (halves_)
          acc.push_back(dot_in_halves(hook, row, ir::quantized_runs(b), dots_));
        else
          acc.push_back(dots_ ? dot_by_words(hook, row, b) : hook.value(dot(a, b)));
      }
      hook.line(fmt::format("if (!early) acc[{}] += SUM({});", row, fmt::join(acc, ", ")));
    }
    hook.finish();
    shader_.define("HELD", std::max(hook.held(), 1));
  }

  void define_wide_sum() {
    Hook hook(shader_, "SUM wide_sum(int batch, int row, int column)");
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index row = hook.variable("row", matrices_.lines(0));
    const Index column = hook.variable("column", matrices_.lines(1));
    const Index k = Index::var(shader_.graph().next_var, matrices_.k());
    std::vector<std::string> acc;
    for (int side = 1; side <= last_side(); ++side) {
      const Expr term =
          matrices_.operand(0, batch, row, k) * matrices_.operand(side, batch, column, k);
      acc.push_back(hook.value(ir::reduce(ir::fn::add, k, term, ir::real(0))));
    }
    hook.finish(fmt::format("SUM({})", fmt::join(acc, ", ")));
  }

  void define_store() {
    Hook hook(shader_,
              "void store_c(int batch, int row, int column, SUM sum, const bool early, "
              "inout uvec4 held[HELD_C])");
    Expr body = matrices_.value().body();
    if (may_load_early(shader_) && loads_can_be_held(body))
      hook.hold_loads();
    else
      hook.line("if (early) return;");
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index row = hook.variable("row", matrices_.lines(0));
    const ir::Coords at = matrices_.coords(batch, row, hook.variable("column", matrices_.lines(1)));
    body = ir::replace(body, ir::result(DType::Float32),
                       hook.named(problem_.paired ? "sum.x" : "sum", DType::Float32));
    body = ir::replace(body, ir::second_result(), hook.named("sum.y", DType::Float32));
    hook.store({{at, ir::at(body, at)}});
    hook.finish();
    shader_.define("HELD_C", std::max(hook.held(), 1));
  }

  Shader& shader_;
  const Tiling& tiling_;
  Gemm matrices_;
  Problem problem_;
  int pack_;  ///< elements along K that a thread takes at once
  Index packs_;
  bool halves_ = false;
  bool dots_ = false;  ///< it uses half_dot.glsl
};

}  // namespace

Dispatch matvec(Shader shader, const Tiling& tiling) { return Matvec(shader, tiling).generate(); }

}  // namespace pumice::kernels
