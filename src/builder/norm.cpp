#include "builder/norm.h"

namespace pumice::ops {

Norm Norm::layer(const Tensor& x, const Shape& normalized) {
  if (normalized.empty()) fail("normalized_shape is empty");
  require_rank(x, count(normalized), ir::kMaxRank, "the input");
  const int leading = x.rank() - count(normalized);
  require_sizes(x, joined(first(x.sizes(), leading), normalized), "the input");
  return {x, axis_range(leading, x.rank()), axis_range(leading, x.rank())};
}

Norm Norm::group(const Tensor& x, const Index& groups) {
  require_rank(x, 2, ir::kMaxRank, "the input");
  x.builder().require_le(1, groups, "the number of groups must be positive");
  x.builder().require_le(x.size(1) % groups, 0,
                         fmt::format("{} channels do not make {} groups", x.size(1), groups));
  const Shape sizes = inserted(replaced(x.sizes(), 1, x.size(1) / groups), 1, groups);
  return {reshape(x, sizes), axis_range(2, count(sizes)), {1, 2}};
}

Norm Norm::instance(const Tensor& x) {
  require_rank(x, 2, ir::kMaxRank, "the input");
  return {x, axis_range(2, x.rank()), {1}};
}

Norm Norm::batch(const Tensor& x) {
  Norm norm = instance(x);
  norm.axes.insert(norm.axes.begin(), 0);
  return norm;
}

Shape Norm::statistic_sizes() const {
  Shape sizes = x.sizes();
  for (const int axis : axes) sizes[axis] = 1;
  return sizes;
}

Expr Norm::parameter(const Tensor& values, const Coords& at) const {
  const Tensor shaped = reshape(values, ir::pick(x.sizes(), parameter_axes));
  return cast(shaped.at(ir::pick(at, parameter_axes)), compute_type(x.dtype()));
}

Expr Norm::statistic(const Tensor& values, const Coords& at) const {
  return cast(reshape(values, statistic_sizes()).broadcast_at(at), compute_type(x.dtype()));
}

}  // namespace pumice::ops
