// Reductions and scans.
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The axes in `dim`; all of them if it is absent or empty.
std::vector<int> reduced_axes(const Call& c) {
  const int rank = c.self().rank();
  if (!c.has("dim") || c.sizes("dim").empty()) return axis_range(0, rank);
  return wrap_axes(c.integers("dim"), rank);
}

/// The input in the type that sums take: `dtype`, or else int64 for integers and bools.
Tensor widened(const Call& c) {
  const Tensor x = c.self();
  const DType dtype = c.dtype("dtype", is_float(x.dtype()) ? x.dtype() : DType::Int64);
  return dtype == x.dtype() ? x : convert(x, dtype);
}

Tensor reduce_call(const Call& c, const Tensor& x,
                   const std::function<Expr(const Fiber&)>& formula) {
  return reduce(x, reduced_axes(c), c.flag("keepdim"), x.dtype(), formula);
}

Tensor sum(const Call& c) {
  const Tensor x = widened(c);
  return reduce_call(c, x, [&](const Fiber& fiber) { return fiber.sum(x.dtype()); });
}

Tensor mean(const Call& c) {
  return reduce_call(c, widened(c), [](const Fiber& fiber) { return fiber.mean(); });
}

}  // namespace

void define_reductions(Registry& r) {
  r.def("sum(self, dtype=None)", sum);
  r.def("sum.dim_IntList(self, dim, keepdim=False, dtype=None)", sum);
  r.def("mean(self, dtype=None)", mean);
  r.def("mean.dim(self, dim, keepdim=False, dtype=None)", mean);
  r.def("amax(self, dim=[], keepdim=False)",
        [](const Call& c) { return reduce_call(c, c.self(), &Fiber::max); });
  r.def("amin(self, dim=[], keepdim=False)",
        [](const Call& c) { return reduce_call(c, c.self(), &Fiber::min); });
  r.def("cumsum(self, dim, dtype=None)", [](const Call& c) {
    const Tensor x = widened(c);
    return c.builder().scan(x, c.axis("dim", x), fn::add, ir::constant(0, x.dtype()));
  });
}

}  // namespace pumice::ops
