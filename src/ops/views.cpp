// Operators that alias their input. None of them makes a dispatch.
#include <algorithm>

#include "ops/families.h"

namespace pumice::ops {
namespace {

/// Fills in the one size that may be -1.
Shape inferred(Shape sizes, const Index& numel) {
  const auto unknown = std::ranges::find(sizes, Index(-1));
  if (unknown != sizes.end()) {
    *unknown = 1;
    *unknown = numel / ir::product(sizes);
  }
  return sizes;
}

/// Whether PyTorch could give `x` the sizes `sizes` without a copy: no new axis may span two old
/// ones that are not contiguous with each other.
bool viewable(const Tensor& x, const Shape& sizes) {
  if (!x.strided()) return true;
  const Shape& strides = x.strided()->strides;
  Shape boundaries{1};
  for (int axis = count(sizes); axis-- > 0;) boundaries.push_back(boundaries.back() * sizes[axis]);
  Index inner = 1;
  std::optional<Index> expected;
  for (int axis = x.rank(); axis-- > 0;) {
    if (x.size(axis).is(1)) continue;
    if (expected && strides[axis] != *expected && std::ranges::count(boundaries, inner) == 0)
      return false;
    expected = strides[axis] * x.size(axis);
    inner = inner * x.size(axis);
  }
  return true;
}

Tensor reshape_or_copy(const Tensor& x, const Shape& sizes) {
  return reshape(viewable(x, sizes) ? x : clone(x), sizes);
}

/// Counts a negative position from the end.
Index from_end(const Index& position, const Index& size) {
  if (ir::provably_le(0, position)) return position;
  return position + size * min(max(-position, 0), 1);
}

Tensor slice(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  const Index& size = x.size(axis);
  const auto bound = [&](const char* name, const Index& otherwise) {
    if (!c.has(name)) return otherwise;
    // An open end is written as the largest integer.
    if (c.size(name).range().lo >= ir::Range::kUnbounded) return size;
    return min(max(from_end(c.size(name), size), 0), size);
  };
  const Index start = bound("start", 0);
  const Index step = c.size("step");
  c.builder().require_le(1, step, "the step must be positive");
  return narrow(x, axis, start, ceil_div(max(bound("end", size) - start, 0), step), step);
}

List split_into(const Tensor& x, int axis, const Shape& lengths) {
  List parts;
  Index start;
  for (const Index& length : lengths) {
    x.builder().require_le(0, length, "the size of a part is negative");
    parts.emplace_back(narrow(x, axis, start, length));
    start = start + length;
  }
  x.builder().require_equal(start, x.size(axis), "the sum of the parts and the size");
  return parts;
}

List split_evenly(const Tensor& x, int axis, const Index& length, int64_t parts) {
  constexpr int64_t kMostParts = 1 << 20;
  if (parts < 1 || parts > kMostParts) fail("a tensor cannot be split into {} parts", parts);
  Shape lengths(parts, length);
  lengths.back() = x.size(axis) - length * (parts - 1);
  return split_into(x, axis, lengths);
}

Tensor squeeze(const Call& c) {
  Tensor x = c.self();
  const auto axes = c.has("dim") ? wrap_axes(c.integers("dim"), x.rank()) : axis_range(0, x.rank());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (x.size(*axis).is(1)) x = select(x, *axis, 0);
  }
  return x;
}

}  // namespace

void define_views(Registry& r) {
  for (const char* name : {"alias", "detach", "lift_fresh"}) {
    r.def(fmt::format("{}(self)", name), [](const Call& c) { return c.self(); });
  }
  for (const char* name : {"view", "_unsafe_view"}) {
    r.def(fmt::format("{}(self, size)", name), [](const Call& c) {
      return reshape(c.self(), inferred(c.sizes("size"), c.self().numel()));
    });
  }
  r.def("reshape(self, shape)", [](const Call& c) {
    return reshape_or_copy(c.self(), inferred(c.sizes("shape"), c.self().numel()));
  });
  r.def("flatten.using_ints(self, start_dim=0, end_dim=-1)", [](const Call& c) {
    const Tensor x = c.self();
    const int begin = c.axis("start_dim", x);
    const int end = std::min(c.axis("end_dim", x) + 1, x.rank());
    const Index merged = ir::product(ir::pick(x.sizes(), axis_range(begin, end)));
    return reshape_or_copy(
        x, joined(joined(first(x.sizes(), begin), {merged}), last(x.sizes(), x.rank() - end)));
  });
  r.def("unflatten.int(self, dim, sizes)", [](const Call& c) {
    const Tensor x = c.self();
    const int axis = c.axis("dim", x);
    const Shape parts = inferred(c.sizes("sizes"), x.size(axis));
    return reshape(
        x, joined(joined(first(x.sizes(), axis), parts), last(x.sizes(), x.rank() - axis - 1)));
  });
  r.def("squeeze(self)", squeeze);
  r.def("squeeze.dim|dims(self, dim)", squeeze);
  r.def("unsqueeze(self, dim)", [](const Call& c) {
    return unsqueeze(c.self(), wrap_axis(c.integer("dim"), c.self().rank() + 1));
  });
  r.def("expand(self, size, ~implicit=False)", [](const Call& c) {
    Shape sizes = c.sizes("size");
    for (int axis = 0; axis < count(sizes); ++axis) {
      if (sizes[axis].is(-1)) sizes[axis] = c.self().size(axis - count(sizes));
    }
    return expand(c.self(), sizes);
  });
  r.def("permute(self, dims)", [](const Call& c) {
    const Tensor x = c.self();
    const std::vector<int64_t> dims = c.integers("dims");
    if (count(dims) != x.rank() || count(wrap_axes(dims, x.rank())) != x.rank()) {
      fail("{} dimensions are given for a tensor of rank {}", dims.size(), x.rank());
    }
    std::vector<int> order;
    for (const int64_t dim : dims) order.push_back(wrap_axis(dim, x.rank()));
    return permute(x, order);
  });
  r.def("transpose.int(self, dim0, dim1)",
        [](const Call& c) { return transpose(c.self(), c.integer("dim0"), c.integer("dim1")); });
  r.def("t(self)", [](const Call& c) { return transpose(c.self(), 0, -1); });
  r.def("slice.Tensor(self, dim=0, start=None, end=None, step=1)", slice);
  r.def("select.int(self, dim, index)", [](const Call& c) {
    const Tensor x = c.self();
    const int axis = c.axis("dim", x);
    const Index position = from_end(c.size("index"), x.size(axis));
    const auto message =
        fmt::format("the index {} is out of range for size {}", c.size("index"), x.size(axis));
    c.builder().require_le(0, position, message);
    c.builder().require_le(position + 1, x.size(axis), message);
    return select(x, axis, position);
  });
  r.def("split_with_sizes(self, split_sizes, dim=0)", [](const Call& c) {
    return split_into(c.self(), c.axis("dim", c.self()), c.sizes("split_sizes"));
  });
  r.def("split.Tensor(self, split_size, dim=0)", [](const Call& c) {
    const int axis = c.axis("dim", c.self());
    const Index size = c.self().size(axis);
    const Index length = c.size("split_size");
    return split_evenly(c.self(), axis, length, size.is(0) ? 1 : ceil_div(size, length).value());
  });
  r.def("chunk(self, chunks, dim=0)", [](const Call& c) {
    const int axis = c.axis("dim", c.self());
    const Index size = c.self().size(axis);
    const Index length = ceil_div(size, c.integer("chunks"));
    const bool all = size.is(0) || !size.is_constant();
    return split_evenly(c.self(), axis, length,
                        all ? c.integer("chunks") : ceil_div(size, length).value());
  });
}

}  // namespace pumice::ops
