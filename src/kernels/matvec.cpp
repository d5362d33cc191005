// The hooks of matvec.glsl.
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/analysis.h"
#include "kernels/contraction.h"
#include "kernels/hooks.h"
#include "kernels/team.h"

namespace pumice::kernels {

using codegen::Hook;
using ir::Expr;
using ir::Index;

namespace {

using Exprs = std::vector<Expr>;

/// If all of `terms` apply `function` to one and the same second operand, leaves them with their
/// first operands and returns the second.
Expr take_common(Exprs& terms, const ir::Function& function) {
  const Expr first = terms[0];
  const auto alike = [&](const Expr& term) {
    return term->op == ir::Op::Call && term->function == &function &&
           term->args[1].same(first->args[1]);
  };
  if (!std::ranges::all_of(terms, alike)) return {};
  for (Expr& term : terms) term = Expr(term->args[0]);
  return first->args[1];
}

/// The scale and the zero point of quantized weights are applied once, to the sum.
Expr dot(const Exprs& a, Exprs b) {
  const bool coded = ir::coded_bits(b[0]) != 0;
  const Expr step = coded ? take_common(b, ir::fn::mul) : Expr();
  const Expr zero = coded ? take_common(b, ir::fn::sub) : Expr();
  Expr sum = a[0] * b[0];
  Expr total = a[0];
  for (int i = 1; i < count(a); ++i) {
    sum = sum + a[i] * b[i];
    total = total + a[i];
  }
  if (zero) sum = sum + total * -zero;
  return step ? sum * step : sum;
}

class Matvec {
 public:
  Matvec(Shader& shader, const Tiling& tiling)
      : shader_(shader),
        tiling_(tiling),
        matrices_(shader.graph(), shader.id()),
        problem_(matrices_.problem(shader.target().symbols, true)),
        pack_(tiling.k / tiling.slices),
        packs_(ceil_div(matrices_.k(), pack_)) {
    if (problem_.n < problem_.m) matrices_.transpose();
  }

  Dispatch generate() {
    shader_.use_subgroups(tiling_.threads);
    shader_.define("M", shader_.uniform(matrices_.lines(0)));
    shader_.define("N", shader_.uniform(matrices_.lines(1)));
    shader_.define("PACKS", shader_.uniform(packs_));
    shader_.define("PACK_QUADS", pack_ / 4);
    shader_.define("TILE_M", tiling_.m);
    shader_.define("LANES", tiling_.slices);
    shader_.define("COLUMNS", tiling_.part_n);
    shader_.define("STAGES", tiling_.stages);
    shader_.define("SUM", problem_.paired ? "vec2" : "float");
    shader_.define("STAGED_A", problem_.prologue ? 1 : 0);
    shader_.define("TEAM", "THREADS");
    shader_.define("TEAM_STRIDE", 1);
    problem_.prologue ? define_prepare() : define_load();
    define_multiply();
    define_store();
    Dispatch dispatch = std::move(shader_).finish(
        "matvec", tiling_.threads, matrices_.batch() * ceil_div(matrices_.lines(1), tiling_.n));
    dispatch.label = fmt::format("product {}, {}", problem_.describe(), tiling_.describe());
    dispatch.flops = problem_.flops();
    return dispatch;
  }

 private:
  Expr within_depth(const Index& k, const Expr& element) const {
    return guard(ir::less(k, matrices_.k()), element, ir::constant(0, DType::Float32));
  }

  static std::string quad(Hook& hook, std::span<const Expr> elements) {
    std::vector<std::string> values;
    for (const Expr& element : elements.first(4)) values.push_back(hook.value(element));
    return fmt::format("vec4({})", fmt::join(values, ", "));
  }

  void define_prepare() {
    Hook hook(shader_, "void prepare(int member)");
    const Index& depth = matrices_.value().inner[0];
    Team team(shader_, hook, tiling_.threads,
              matrices_.k().value() >= 8LL * tiling_.threads ? 8 : 4);
    const Expr vector = team.with_folds_done(
        matrices_.factor(0, 0, 0, depth),
        [&](const Expr& fold) { return !ir::uses_var(fold, depth.as_atom()->id); });
    team.share_out(packs_ * pack_, [&](const ir::Coords& positions, const Expr& valid) {
      Exprs elements;
      for (const Index& k : positions)
        elements.push_back(within_depth(k, ir::bind(vector, depth, k)));
      if (!valid.is(1)) hook.open(fmt::format("if ({})", hook.value(valid)));
      for (int i = 0; i < count(elements); i += 4) {
        const std::string values = quad(hook, std::span(elements).subspan(i));
        hook.line(fmt::format("STAGED({}) = {};", hook.index(positions[i] / 4), values));
      }
      if (!valid.is(1)) hook.close();
    });
    hook.finish();
  }

  void define_load() {
    Hook hook(shader_, "void load_a(int batch, const int row, int pack)");
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index row = hook.variable("min(row, M - 1)", matrices_.lines(0));
    const Index first = hook.variable("pack", packs_) * pack_;
    Exprs elements;
    for (int i = 0; i < pack_; ++i)
      elements.push_back(within_depth(first + i, matrices_.factor(0, batch, row, first + i)));
    for (int i = 0; i < pack_; i += 4)
      hook.line(fmt::format("a[row][{}] = {};", i / 4, quad(hook, std::span(elements).subspan(i))));
    hook.finish();
  }

  void define_multiply() {
    Hook hook(shader_,
              "void multiply(int batch, int column, int pack, const bool early, "
              "inout uvec4 held[HELD], inout SUM sums[TILE_M])");
    hook.hold_loads();
    const Index batch = hook.variable("batch", matrices_.batch());
    const Index column = hook.variable("column", matrices_.lines(1));
    const Index first = hook.variable("pack", packs_) * pack_;
    for (int row = 0; row < tiling_.m; ++row) {
      Exprs a;
      for (int i = 0; i < pack_; ++i)
        a.push_back(hook.named(fmt::format("a[{}][{}][{}]", row, i / 4, i % 4), DType::Float32));
      std::vector<std::string> sums;
      for (int side = 1; side <= (problem_.paired ? 2 : 1); ++side) {
        Exprs b;
        for (int i = 0; i < pack_; ++i)
          b.push_back(within_depth(first + i, matrices_.factor(side, batch, column, first + i)));
        sums.push_back(hook.value(dot(a, b)));
      }
      hook.line(fmt::format("if (!early) sums[{}] += SUM({});", row, fmt::join(sums, ", ")));
    }
    hook.finish();
    shader_.define("HELD", std::max(hook.held(), 1));
  }

  void define_store() {
    Hook hook(shader_,
              "void store_c(int batch, int row, int column, SUM sum, const bool early, "
              "inout uvec4 held[HELD_C])");
    Expr body = matrices_.value().body;
    if (!shader_.caps().compiles_slowly && loads_can_be_held(body)) {
      hook.hold_loads();
    } else {
      hook.line("if (early) return;");
    }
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
  Contraction matrices_;
  Problem problem_;
  int pack_;  ///< elements along the depth that a thread takes at once
  Index packs_;
};

}  // namespace

Dispatch matvec(Shader shader, const Tiling& tiling) { return Matvec(shader, tiling).generate(); }

}  // namespace pumice::kernels
