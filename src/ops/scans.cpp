// Scans along an axis, and differences, which undo a running sum.
#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ir/analysis.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// One workgroup scans a row. So a long one is cut into parts that are scanned side by side, and
/// each then takes in the total of the parts before it.
Tensor running(const Tensor& x, int axis, const ir::Function& function, const Expr& initial) {
  constexpr int64_t kPart = 2048;
  constexpr int64_t kLong = 16 * kPart;
  Builder& builder = x.builder();
  const int64_t longest = x.rank() == 0 ? 1 : x.size(axis).range().hi;
  constexpr int64_t kEnoughRows = 512;
  if (longest < kLong || longest == ir::Range::kUnbounded ||
      ir::typical(ir::product(removed(x.sizes(), axis))) >= kEnoughRows)
    return builder.scan(x, axis, function, initial);
  const Index& length = x.size(axis);
  const Shape sizes = inserted(replaced(x.sizes(), axis, kPart), axis, ceil_div(length, kPart));
  const Tensor parts = builder.map(sizes, initial->dtype, [&](const Coords& at) {
    const Index position = at[axis] * kPart + at[axis + 1];
    return guard(ir::less(position, length), x.at(replaced(removed(at, axis), axis, position)),
                 initial);
  });
  const Tensor within = builder.scan(parts, axis + 1, function, initial);
  const Tensor totals = running(select(within, axis + 1, kPart - 1), axis, function, initial);
  return builder.map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Index part = at[axis] / kPart;
    const Expr before = guard(ir::less(0, part), totals.at(replaced(at, axis, part - 1)), initial);
    return call(function,
                {before, within.at(inserted(replaced(at, axis, at[axis] % kPart), axis, part))});
  });
}

Build running_total(const ir::Function& function, double identity) {
  return [&function, identity](const Call& c) {
    const Tensor x = widened_input(c);
    return running(x, c.axis("dim", x), function, constant(identity, x.dtype()));
  };
}

/// The extremes so far, and the last position at which each was reached.
List running_extreme(const Call& c, const ir::Function& function) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  const Tensor values = running(
      x, axis, function, &function == &fn::max ? ir::lowest(x.dtype()) : ir::highest(x.dtype()));
  Expr start = constant(0, DType::Int32);
  const Tensor records = c.builder().map(x.sizes(), DType::Int32, [&](const Coords& at) {
    if (at.empty()) return start;
    return where(equal(x.at(at), values.at(at)) | is_nan(x.at(at)), from_index(at[axis]), start);
  });
  return {values, convert(running(records, axis, fn::max, start), DType::Int64)};
}

/// Every step rounds at the size of its result, and the gradient takes differences of results. So
/// those nearer to the row's maximum than to zero come from a scan that has it subtracted.
Tensor logcumsumexp(const Call& c) {
  const DType dtype = c.self().dtype();
  if (!is_float(dtype)) fail("the input must have a float type, not {}", dtype);
  const DType wide = compute_type(dtype);
  const Tensor x = convert(c.self(), wide);
  const auto scan = [&](const Tensor& rows) {
    return running(rows, c.axis("dim", x), libm::logaddexp, ir::lowest(wide));
  };
  const Reduction over(c, x);
  const Tensor top =
      c.builder().map(over.kept_sizes(), wide, over.extreme(fn::max, wide, elements_of(x)));
  const Tensor plain = scan(x);
  const Tensor shifted = scan(c.builder().map(
      x.sizes(), wide, [&](const Coords& at) { return x.at(at) - top.broadcast_at(at); }));
  return c.builder().map(x.sizes(), dtype, [&](const Coords& at) {
    const Expr near = call(fn::abs, {shifted.at(at)}) < call(fn::abs, {plain.at(at)});
    return where(near, shifted.at(at) + top.broadcast_at(at), plain.at(at));
  });
}

/// `front` followed by `back` along an axis.
Tensor appended(const Tensor& front, const Tensor& back, int axis) {
  require_rank(back, front.rank(), front.rank(), "what is prepended or appended");
  require_sizes(back, replaced(front.sizes(), axis, back.size(axis)),
                "what is prepended or appended");
  const DType dtype = promote(front.dtype(), back.dtype());
  const Index& seam = front.size(axis);
  return front.builder().map(
      replaced(front.sizes(), axis, seam + back.size(axis)), dtype, [&](const Coords& at) {
        return guard(ir::less(at[axis], seam), cast(front.at(at), dtype),
                     cast(back.at(replaced(at, axis, at[axis] - seam)), dtype));
      });
}

Tensor diff(const Call& c) {
  Tensor x = c.self();
  require_rank(x, 1, ir::kMaxRank, "the input");
  const int axis = c.axis("dim", x);
  const int64_t order = c.integer("n");
  if (order < 0) fail("n must not be negative, but is {}", order);
  const auto extra = [&](std::string_view name) { return c.optional(name); };
  const auto front = extra("prepend");
  const auto back = extra("append");
  if (order == 0) return clone(x);
  if (front) x = appended(*front, x, axis);
  if (back) x = appended(x, *back, axis);
  for (int64_t step = 0; step < order && !x.size(axis).is(0); ++step) {
    const Shape sizes = replaced(x.sizes(), axis, max(x.size(axis) - 1, 0));
    x = c.builder().map(sizes, x.dtype(), [&](const Coords& at) {
      const Expr next = x.at(replaced(at, axis, at[axis] + 1));
      return x.dtype() == DType::Bool ? next ^ x.at(at) : next - x.at(at);
    });
  }
  return x;
}

}  // namespace

void define_scans(Registry& r) {
  r.def("cumsum(self, dim, dtype=None)", running_total(fn::add, 0));
  r.def("cumprod(self, dim, dtype=None)", running_total(fn::mul, 1));
  r.def("cummax(self, dim)", [](const Call& c) { return running_extreme(c, fn::max); });
  r.def("cummin(self, dim)", [](const Call& c) { return running_extreme(c, fn::min); });
  r.def("logcumsumexp(self, dim)", logcumsumexp);
  r.def("_logcumsumexp(self, dim)", logcumsumexp);
  r.def("diff(self, n=1, dim=-1, prepend=None, append=None)", diff);
}

}  // namespace pumice::ops
