#include "builder/reduction.h"

#include <algorithm>

#include "builder/formulas.h"
#include "ir/analysis.h"

namespace pumice::ops {
namespace {

std::vector<int> reduced_axes(const Call& c, int rank) {
  if (!c.has("dim") || c.sizes("dim").empty()) return axis_range(0, rank);
  return wrap_axes(c.integers("dim"), rank);
}

Coords with_axes(Coords at, const std::vector<int>& axes, const Coords& values) {
  for (int i = 0; i < count(axes); ++i) at[axes[i]] = values[i];
  return at;
}

}  // namespace

Reduction::Reduction(Builder& builder, Shape sizes, std::vector<int> axes, bool keepdim)
    : builder_(builder), sizes_(std::move(sizes)), axes_(std::move(axes)), keepdim_(keepdim) {}

Reduction::Reduction(const Call& c, const Tensor& x)
    : Reduction(c.builder(), x.sizes(), reduced_axes(c, x.rank()), c.flag("keepdim")) {}

Expr Reduction::position(const Coords& at) const {
  return from_index(ir::flatten(ir::pick(at, axes_), ir::pick(sizes_, axes_)));
}

Shape Reduction::kept_sizes() const { return with_axes(sizes_, axes_, Shape(axes_.size(), 1)); }

ElementAt Reduction::reduce(const ir::Function& function, const Expr& initial,
                            const ElementAt& element) const {
  return [=, &function, &builder = builder_, extents = ir::pick(sizes_, axes_),
          axes = axes_](const Coords& at) {
    return builder.reduce(function, extents, initial,
                          [&](const Coords& inner) { return element(with_axes(at, axes, inner)); });
  };
}

ElementAt Reduction::sum(DType dtype, const ElementAt& element) const {
  return reduce(fn::add, constant(0, dtype), element);
}

ElementAt Reduction::mean(DType dtype, const ElementAt& element) const {
  return [total = sum(dtype, element), n = from_index(length(), compute_type(dtype))](
             const Coords& at) { return total(at) / n; };
}

ElementAt Reduction::extreme(const ir::Function& function, DType dtype,
                             const ElementAt& element) const {
  return reduce(function, &function == &fn::max ? ir::lowest(dtype) : ir::highest(dtype), element);
}

Tensor Reduction::finish(DType dtype, const ElementAt& formula) const {
  Tensor result = builder_.map(kept_sizes(), dtype, formula);
  for (auto axis = axes_.rbegin(); !keepdim_ && axis != axes_.rend(); ++axis)
    result = select(result, *axis, 0);
  return result;
}

Tensor widened_input(const Call& c) {
  const Tensor x = c.self();
  const DType dtype = c.dtype("dtype", is_float(x.dtype()) ? x.dtype() : DType::Int64);
  return dtype == x.dtype() ? x : convert(x, dtype);
}

Tensor position_of_extreme(const Reduction& over, const ir::Function& function, DType dtype,
                           const ElementAt& element) {
  const ElementAt best = over.extreme(function, dtype, element);
  const Expr last = from_index(over.length() - 1);
  return over.finish(DType::Int64, over.extreme(fn::min, DType::Int32, [&](const Coords& at) {
    const Expr x = element(at);
    return where(equal(x, best(at)) | is_nan(x), over.position(at), last);
  }));
}

Tensor take_along(const Tensor& x, int axis, const Tensor& positions) {
  if (x.rank() == 0) return clone(x);
  return x.builder().map(positions.sizes(), x.dtype(), [&](const Coords& at) {
    return x.at(replaced(at, axis, ir::to_index(positions.at(at), x.size(axis))));
  });
}

Tensor sort_keys(const Tensor& x) {
  static constexpr ir::Function kSortKey{"sort_key", ir::Function::Class::Bits, "sort_key({0})"};
  if (x.dtype() == DType::Bool) return convert(x, DType::Int32);
  if (compute_type(x.dtype()) != DType::Float32) return x;
  return x.builder().map(x.sizes(), DType::Int32, [&](const Coords& at) {
    // Fusion may have left the element wider than its type, and equal ones must stay equal.
    return call(kSortKey, {cast(x.at(at), x.dtype())});
  });
}

Tensor sorted_positions(const Tensor& x, int axis, bool descending) {
  Builder& builder = x.builder();
  if (x.rank() == 0 || x.size(axis).range().hi <= 1)
    return full(builder, x.sizes(), DType::Int32, {builder, ir::boolean(false)});
  // The keys of a long row are read by several shaders, which must all see the same bits.
  constexpr int64_t kShortRow = 256;
  const Tensor keys = clone(sort_keys(x));
  builder.graph()[keys.storage_value()].pinned = x.size(axis).range().hi > kShortRow;
  const Expr key = keys.at(axes_of(x.sizes()));
  const ir::Sort sort{key, axis, descending};
  return builder.add({.primitive = sort, .dtype = DType::Int32, .sizes = x.sizes()});
}

}  // namespace pumice::ops
