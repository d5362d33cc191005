// The rules that operators share: axes, broadcasting, type promotion and the basic views.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "builder/builder.h"

namespace pumice::ops {

/// Counts a negative axis from the end and checks it. Rank 0 takes the axes 0 and -1.
int wrap_axis(int64_t axis, int rank);
/// The same for a set of axes, which comes back sorted. An empty list stays empty.
std::vector<int> wrap_axes(const std::vector<int64_t>& axes, int rank);
std::vector<int> axis_range(int first, int end);

/// `values` with the entry at `axis` replaced, inserted or removed.
Coords replaced(Coords values, int axis, Index value);
Coords inserted(Coords values, int axis, Index value);
Coords removed(Coords values, int axis);
Coords joined(Coords front, const Coords& back);
inline Coords first(const Coords& values, int n) { return {values.begin(), values.begin() + n}; }
inline Coords last(const Coords& values, int n) { return {values.end() - n, values.end()}; }

void require_rank(const Tensor& x, int lowest, int highest, std::string_view name);
void require_sizes(const Tensor& x, const Shape& sizes, std::string_view name);

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);

/// torch.result_type.
DType result_type(const std::vector<Tensor>& operands);
/// Integers and bools become the default float type.
DType to_float(const Builder& builder, DType dtype);

using Exprs = std::vector<Expr>;
/// Broadcasts the operands, converts them to `computed_as`, and applies `formula`.
Tensor elementwise(const std::vector<Tensor>& operands, DType computed_as, DType result,
                   const std::function<Expr(const Exprs&)>& formula);

Tensor full(Builder& builder, Shape sizes, DType dtype, const Tensor& value);
Tensor clone(const Tensor& x);
/// A copy with each element rounded or wrapped to `dtype`.
Tensor convert(const Tensor& x, DType dtype);
/// The same, but it drops an imaginary part, where convert() refuses to.
Tensor convert_freely(const Tensor& x, DType dtype);

// Views.
Tensor expand(const Tensor& x, const Shape& sizes);
Tensor reshape(const Tensor& x, const Shape& sizes);
Tensor permute(const Tensor& x, const std::vector<int>& order);
Tensor transpose(const Tensor& x, int64_t a, int64_t b);
Tensor narrow(const Tensor& x, int axis, const Index& start, const Index& length,
              const Index& step = 1);
Tensor unsqueeze(const Tensor& x, int axis);
/// Takes out an axis by fixing its coordinate.
Tensor select(const Tensor& x, int axis, const Index& position);

/// The elements of a tensor that lie along some axes through one position.
class Fiber {
 public:
  Fiber(Tensor x, std::vector<int> axes, Coords position)
      : x_(std::move(x)), axes_(std::move(axes)), position_(std::move(position)) {}

  /// `element` gets each element, and its row-major position within the fiber.
  using Element = std::function<Expr(const Expr& x, const Index& position)>;
  Expr reduce(const ir::Function& function, const Expr& initial, const Element& element) const;

  Expr sum(DType dtype, const std::function<Expr(const Expr&)>& transform = {}) const;
  Expr mean(const std::function<Expr(const Expr&)>& transform = {}) const;
  Expr max() const;
  Expr min() const;
  Index length() const { return ir::product(ir::pick(x_.sizes(), axes_)); }

 private:
  Tensor x_;
  std::vector<int> axes_;
  Coords position_;
};

/// One result for each fiber along `axes`.
Tensor reduce(const Tensor& x, const std::vector<int>& axes, bool keepdim, DType dtype,
              const std::function<Expr(const Fiber&)>& formula);

}  // namespace pumice::ops
