#include "builder/common.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace pumice::ops {

int wrap_axis(int64_t axis, int rank) {
  const int span = std::max(rank, 1);
  if (axis < -span || axis >= span)
    fail("there is no dimension {} in a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + span : axis);
}

std::vector<int> wrap_axes(const std::vector<int64_t>& axes, int rank) {
  std::vector<int> wrapped;
  for (const int64_t axis : axes) wrapped.push_back(wrap_axis(axis, rank));
  std::ranges::sort(wrapped);
  const auto twice = std::ranges::adjacent_find(wrapped);
  if (twice != wrapped.end()) fail("the dimension {} is given twice", *twice);
  if (rank == 0) wrapped.clear();
  return wrapped;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Coords replaced(Coords values, int axis, Index value) {
  if (axis < count(values)) values[axis] = std::move(value);
  return values;
}

Coords inserted(Coords values, int axis, Index value) {
  values.insert(values.begin() + axis, std::move(value));
  return values;
}

Coords removed(Coords values, int axis) {
  if (axis < count(values)) values.erase(values.begin() + axis);
  return values;
}

Coords joined(Coords front, const Coords& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

void require_rank(const Tensor& x, int lowest, int highest, std::string_view name) {
  if (x.rank() >= lowest && x.rank() <= highest) return;
  fail("{} must have rank {}, not {}", name,
       lowest == highest ? fmt::to_string(lowest) : fmt::format("{} to {}", lowest, highest),
       x.rank());
}

void require_sizes(const Tensor& x, const Shape& sizes, std::string_view name) {
  require_rank(x, count(sizes), count(sizes), name);
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require_equal(x.size(axis), sizes[axis],
                              fmt::format("the given and the expected size of {}", name));
  }
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(builder, b, a);
  Shape sizes = a;
  for (int i = 1; i <= count(b); ++i) {
    Index& size = sizes[count(a) - i];
    const Index& other = b[count(b) - i];
    if (!size.is(1) && !other.is(1))
      builder.require_equal(size, other, "sizes that must broadcast");
    if (size.is(1) || (other.is_constant() && !other.is(1))) size = other;
  }
  return sizes;
}

DType result_type(const std::vector<Tensor>& operands) {
  // Tensors with dimensions, then tensors of rank 0, then numbers: a later group counts only if
  // it is of a higher category.
  std::array<std::optional<DType>, 3> groups;
  for (const Tensor& x : operands) {
    auto& group = groups.at(x.is_number() ? 2 : (x.rank() == 0 ? 1 : 0));
    DType dtype = x.dtype();
    if (x.is_number() && is_float(dtype)) dtype = x.builder().default_float;
    if (x.is_number() && is_complex(dtype)) dtype = complex_of(x.builder().default_float);
    group = promote(group.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const auto& group : groups) {
    if (!group || (result && category_of(*group) <= category_of(*result))) continue;
    result = result && is_float(*result) ? complex_of(*result) : group;
  }
  return result.value_or(DType::Float32);
}

DType to_float(const Builder& builder, DType dtype) {
  return is_float(dtype) || is_complex(dtype) ? dtype : builder.default_float;
}

Tensor elementwise(const std::vector<Tensor>& operands, DType computed_as, DType result,
                   const std::function<Expr(const Exprs&)>& formula) {
  Builder& builder = operands.at(0).builder();
  Shape sizes;
  for (const Tensor& x : operands) sizes = broadcast_shapes(builder, sizes, x.sizes());
  return builder.map(sizes, result, [&](const Coords& at) {
    Exprs elements;
    for (const Tensor& x : operands) {
      const bool widens = is_float(computed_as) || promote(x.dtype(), computed_as) == computed_as;
      elements.push_back(
          cast(x.broadcast_at(at), widens ? compute_type(computed_as) : computed_as));
    }
    return formula(elements);
  });
}

Tensor full(Builder& builder, Shape sizes, DType dtype, const Tensor& value) {
  require_rank(value, 0, 0, "the fill value");
  if (is_complex(dtype) || is_complex(value.dtype()))
    return convert_freely(expand(value, sizes), dtype);
  return builder.map(std::move(sizes), dtype,
                     [&](const Coords&) { return cast(value.at({}), dtype); });
}

Tensor clone(const Tensor& x) {
  Builder& builder = x.builder();
  if (is_complex(x.dtype())) {
    if (!x.is_number() && !x.is_lazy()) return clone(x.pairs()).paired();
    return builder.complex_map(x.sizes(), x.dtype(), [&](const Coords& at) {
      return x.complex_at(at, real_of(x.dtype()));
    });
  }
  return builder.add(
      {.primitive = ir::Map{x.at(axes_of(x.sizes()))}, .dtype = x.dtype(), .sizes = x.sizes()});
}

Tensor convert(const Tensor& x, DType dtype) {
  if (dtype == x.dtype()) return clone(x);
  if (is_complex(dtype)) {
    return x.builder().complex_map(x.sizes(), dtype, [&](const Coords& at) {
      const DType real = real_of(dtype);
      const Complex z = x.complex_at(at, real);
      return Complex{cast(z.real, real), cast(z.imaginary, real)};
    });
  }
  if (is_complex(x.dtype())) {
    if (dtype != DType::Bool) ir::refuse_complex();
    return elementwise({x.part(0), x.part(1)}, dtype, dtype,
                       [](const Exprs& v) { return v[0] | v[1]; });
  }
  // Without a rounding this is a plain load, which its readers make themselves.
  if (is_float8(x.dtype()) && is_float(dtype) && !is_float8(dtype))
    return x.builder().map(x.sizes(), dtype, [&](const Coords& at) { return x.at(at); });
  return x.builder().map(x.sizes(), dtype, [&](const Coords& at) { return cast(x.at(at), dtype); });
}

Tensor convert_freely(const Tensor& x, DType dtype) {
  const bool drops = is_complex(x.dtype()) && !is_complex(dtype) && dtype != DType::Bool;
  return convert(drops ? x.part(0) : x, dtype);
}

Tensor expand(const Tensor& x, const Shape& sizes) {
  if (x.is_number() && sizes.empty()) return x;
  const int added = count(sizes) - x.rank();
  if (added < 0)
    fail("{} cannot be expanded to {}", ir::to_string(x.sizes()), ir::to_string(sizes));
  if (x.is_number() && !is_complex(x.dtype()))
    return x.builder().map(sizes, x.dtype(), [&](const Coords&) { return x.at({}); });
  return x.view(sizes, [&](const Coords& at) {
    Coords source(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.size(axis).is(1)) continue;
      x.builder().require_equal(x.size(axis), sizes[added + axis], "sizes that must broadcast");
      source[axis] = at[added + axis];
    }
    return source;
  });
}

Tensor reshape(const Tensor& x, const Shape& sizes) {
  x.builder().require_equal(x.numel(), ir::product(sizes), "the numbers of elements");
  return x.view(sizes, [&](const Coords& at) {
    // Axes that stay as they are need no arithmetic, which helps where sizes vary.
    const int most = std::min(x.rank(), count(sizes));
    int front = 0;
    int back = 0;
    while (front < most && x.size(front) == sizes[front]) ++front;
    while (front + back < most && x.size(-1 - back) == sizes[count(sizes) - 1 - back]) ++back;
    const auto middle = [&](const Coords& all) {
      return Coords(all.begin() + front, all.end() - back);
    };
    const Coords changed = ir::unflatten(ir::flatten(middle(at), middle(sizes)), middle(x.sizes()));
    return joined(joined(first(at, front), changed), last(at, back));
  });
}

Tensor permute(const Tensor& x, const std::vector<int>& order) {
  return x.view(ir::pick(x.sizes(), order), [&](const Coords& at) {
    Coords source(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) source[order[axis]] = at[axis];
    return source;
  });
}

Tensor transpose(const Tensor& x, int64_t a, int64_t b) {
  const int from = wrap_axis(a, x.rank());
  const int to = wrap_axis(b, x.rank());
  std::vector<int> order = axis_range(0, x.rank());
  if (from != to) std::swap(order[from], order[to]);
  return permute(x, order);
}

Tensor narrow(const Tensor& x, int axis, const Index& start, const Index& length,
              const Index& step) {
  return x.view(replaced(x.sizes(), axis, length),
                [&](const Coords& at) { return replaced(at, axis, start + at.at(axis) * step); });
}

Tensor unsqueeze(const Tensor& x, int axis) {
  return x.view(inserted(x.sizes(), axis, 1), [&](const Coords& at) { return removed(at, axis); });
}

Tensor select(const Tensor& x, int axis, const Index& position) {
  return x.view(removed(x.sizes(), axis),
                [&](const Coords& at) { return inserted(at, axis, position); });
}

Expr Fiber::reduce(const ir::Function& function, const Expr& initial,
                   const Element& element) const {
  const Shape extents = ir::pick(x_.sizes(), axes_);
  return x_.builder().reduce(function, extents, initial, [&](const Coords& inner) {
    Coords at = position_;
    for (int i = 0; i < count(axes_); ++i) at[axes_[i]] = inner[i];
    return element(x_.at(at), ir::flatten(inner, extents));
  });
}

Expr Fiber::sum(DType dtype, const std::function<Expr(const Expr&)>& transform) const {
  return reduce(fn::add, constant(0, dtype),
                [&](const Expr& x, const Index&) { return transform ? transform(x) : x; });
}

Expr Fiber::mean(const std::function<Expr(const Expr&)>& transform) const {
  const DType dtype = compute_type(to_float(x_.builder(), x_.dtype()));
  return sum(dtype, transform) / from_index(length(), dtype);
}

Expr Fiber::max() const {
  return reduce(fn::max, ir::lowest(x_.dtype()), [](const Expr& x, const Index&) { return x; });
}

Expr Fiber::min() const {
  return reduce(fn::min, ir::highest(x_.dtype()), [](const Expr& x, const Index&) { return x; });
}

Tensor reduce(const Tensor& x, const std::vector<int>& axes, bool keepdim, DType dtype,
              const std::function<Expr(const Fiber&)>& formula) {
  Shape sizes = x.sizes();
  for (const int axis : axes) sizes[axis] = 1;
  Tensor result =
      x.builder().map(sizes, dtype, [&](const Coords& at) { return formula({x, axes, at}); });
  for (auto axis = axes.rbegin(); !keepdim && axis != axes.rend(); ++axis)
    result = select(result, *axis, 0);
  return result;
}

}  // namespace pumice::ops
