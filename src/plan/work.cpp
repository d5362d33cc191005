// How long steps take at worst, so that no submission outlasts a watchdog.
#include <algorithm>

#include "ir/analysis.h"
#include "plan/plan.h"

namespace pumice::plan {
namespace {

using ir::Expr;

/// Of one evaluation, leaving out the repeats of reductions.
double work_of_one(const Expr& expr) {
  constexpr double kInstruction = 2;
  constexpr double kLoad = 32;
  // Most GPUs have one unit for float64 beside 16 or 32 for float32.
  constexpr double kFloat64 = 32;
  double loads = 0;
  bool wide = false;
  ir::for_each_node(expr, [&](const Expr& node) {
    loads += node->op == ir::Op::Load ? 1 : 0;
    wide |= node->dtype == DType::Float64;
  });
  return kInstruction * ir::cost(expr) * (wide ? kFloat64 : 1) + kLoad * loads;
}

}  // namespace

double traffic(const Step& step) {
  double bytes = 0;
  for (const Binding& binding : step.dispatch.bindings)
    bytes += static_cast<double>(step.loop < 0 && !binding.writes_part
                                     ? binding.place.bytes
                                     : std::min(binding.place.bytes, step.most_bytes));
  return bytes;
}

double work_of(const Step& step) {
  constexpr double kFlopsPerByte = 10;
  // However little a round of a loop does, it waits for the one before.
  constexpr double kFlopsPerRound = 1e7;
  return step.dispatch.work + kFlopsPerByte * traffic(step) + (step.loop < 0 ? 0 : kFlopsPerRound);
}

double work_of(const ir::Value& value, bool by_rows, std::span<const ir::Range> symbols) {
  // For each element, beside its expressions: a sort's comparisons, or an atomic.
  constexpr double kToSort = 2000;
  constexpr double kToScatter = 200;
  constexpr double kToTransform = 200;
  const auto bound = [&](const ir::Index& size) {
    return static_cast<double>(ir::upper_bound(size, symbols));
  };
  const auto* scatter = value.as<ir::Scatter>();
  const double elements = bound(scatter != nullptr ? extent_of(scatter->point) : value.numel());
  const double rows =
      by_rows ? bound(ir::product(ir::pick(value.sizes, ir::reduction_axes(value).rows)))
              : elements;
  double work = elements * (value.is<ir::Sort>() ? kToSort : (scatter != nullptr ? kToScatter : 0));
  if (value.is<ir::Fourier>()) work += elements * kToTransform;
  if (const auto* suppression = value.as<ir::Suppression>())
    work += elements * bound(extent_of(suppression->word)) * kToSort;  // One workgroup does it all.
  value.for_each_expr([&](const Expr& expr) {
    work += elements * work_of_one(expr);
    const std::vector<Expr> reductions = ir::reductions_of(expr);
    for (int i = 0; i < count(reductions); ++i) {
      const Expr& body = reductions[i]->args[0];
      double repeats = rows * bound(ir::reduction_extent(reductions[i]));
      // Those around it come later.
      for (const Expr& outer : std::span(reductions).subspan(i + 1))
        if (ir::uses_var(body, outer->indices[0].as_atom()->id) &&
            std::ranges::any_of(ir::reductions_of(outer->args[0]),
                                [&](const Expr& inner) { return inner.same(reductions[i]); }))
          repeats *= bound(ir::reduction_extent(outer));
      work += repeats * work_of_one(body);
    }
  });
  return work;
}

}  // namespace pumice::plan
