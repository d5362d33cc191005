#include "ir/primitives.h"

namespace pumice::ir {

bool Attention::find_axes(const Shape& sizes) {
  const auto fits = [](const Index& size) {
    return size.is_constant() && size.offset() > 0 && size.offset() <= kMaxHeadSize;
  };
  if (key_var.is(0) || extent_of(key_var).is(0) || head_var.is(0) || !fits(extent_of(head_var)))
    return false;
  if (value->dtype != DType::Float32 || query->dtype != DType::Float32 ||
      uses_var(query, key_var.as_atom()->id))
    return false;
  column = -1;
  for (int axis = 0; axis < count(sizes); ++axis) {
    if (uses_var(key, axis)) continue;
    if (!uses_var(value, axis))
      rows.push_back(axis);
    else if (!uses_var(query, axis) && !uses_var(score, axis) && fits(sizes[axis]))
      column = axis;
  }
  return column >= 0;
}

Expr AttentionGradient::kernel_value(int i) {
  constexpr int kFirst = -8;  // Others stand for results, markers and the values of hooks.
  return Expr(ExprNode{.op = Op::Result, .dtype = DType::Float32, .integer = kFirst - i});
}

}  // namespace pumice::ir
