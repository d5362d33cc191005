// Reshapes, permutations and other aliases of a whole tensor. None of them makes a dispatch.
#include <algorithm>

#include "ops/families.h"

namespace pumice::ops {
namespace {

/// Fills in the one size that may be -1.
Shape inferred(Builder& builder, Shape sizes, const Index& numel) {
  const auto unknown = std::ranges::find(sizes, Index(-1));
  if (unknown != sizes.end()) {
    *unknown = 1;
    builder.require_le(1, ir::product(sizes), "the size -1 could be anything beside a size of 0");
    *unknown = numel / ir::product(sizes);
  }
  return sizes;
}

/// Whether PyTorch could give `x` the sizes `sizes` without a copy: no new axis may span two old
/// ones that are not contiguous with each other.
bool viewable(const Tensor& x, const Shape& sizes) {
  if (!x.strided() || x.numel().is(0)) return true;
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

/// A result has one rank in all calls, so a dynamic size must always be 1 or never.
Tensor squeeze(const Call& c) {
  Tensor x = c.self();
  const auto axes = c.has("dim") ? wrap_axes(c.integers("dim"), x.rank()) : axis_range(0, x.rank());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const Index size = x.size(*axis);
    const std::string message = fmt::format(
        "the rank of the result depends on whether dimension {}, of the dynamic size {}, is 1",
        *axis, size);
    if (size.range().hi == 1) {
      c.builder().require_le(1, size, message);
      x = select(x, *axis, 0);
    } else {
      require_unequal(c.builder(), size, 1, message);
    }
  }
  return x;
}

Tensor expand_to(const Call& c) {
  Shape sizes = c.sizes("size");
  for (int axis = 0; axis < count(sizes); ++axis)
    if (sizes[axis].is(-1)) sizes[axis] = c.self().size(axis - count(sizes));
  return expand(c.self(), sizes);
}

Tensor move_axes(const Call& c) {
  const Tensor x = c.self();
  const std::vector<int64_t> from = c.integers("source");
  const std::vector<int64_t> to = c.integers("destination");
  if (from.size() != to.size()) fail("source and destination differ in length");
  const std::vector<int> moved = wrap_axes(from, x.rank());
  std::vector<int> order = axis_range(0, x.rank());
  std::erase_if(order, [&](int axis) { return std::ranges::binary_search(moved, axis); });
  for (const int place : wrap_axes(to, x.rank())) {
    const auto entry =
        std::ranges::find(to, place, [&](int64_t dim) { return wrap_axis(dim, x.rank()); });
    order.insert(order.begin() + place, wrap_axis(from[entry - to.begin()], x.rank()));
  }
  return permute(x, order);
}

Tensor unfold(const Call& c) {
  const Tensor x = at_least(c.self(), 1);
  const int axis = c.axis("dimension", x);
  const Index size = c.size("size");
  const Index step = c.size("step");
  c.builder().require_le(1, step, "the step must be positive");
  c.builder().require_le(0, size, "the size must not be negative");
  c.builder().require_le(size, x.size(axis), "the window is larger than the tensor");
  const Shape sizes = joined(replaced(x.sizes(), axis, (x.size(axis) - size) / step + 1), {size});
  const Tensor windows = x.view(sizes, [&](const Coords& at) {
    return replaced(first(at, x.rank()), axis, at[axis] * step + at.back());
  });
  return c.self().rank() == 0 ? select(windows, 0, 0) : windows;
}

List broadcast_all(const Call& c, const std::vector<Tensor>& tensors) {
  Shape sizes;
  for (const Tensor& x : tensors) sizes = broadcast_shapes(c.builder(), sizes, x.sizes());
  List expanded;
  for (const Tensor& x : tensors) expanded.emplace_back(expand(x, sizes));
  return expanded;
}

List meshgrid(const Call& c) {
  std::vector<Tensor> lines = c.tensors("tensors");
  const std::string indexing = c.has("indexing") ? c.text("indexing") : "ij";
  if (indexing != "ij" && indexing != "xy") fail("indexing must be 'ij' or 'xy'");
  for (int i = 0; i < count(lines); ++i) {
    require_rank(lines[i], 0, 1, "each tensor");
    const int axis = indexing == "xy" && i < 2 && count(lines) > 1 ? 1 - i : i;
    lines[i] = reshape(lines[i], replaced(Shape(lines.size(), 1), axis, lines[i].numel()));
  }
  return broadcast_all(c, lines);
}

}  // namespace

void require_unequal(Builder& builder, const Index& a, const Index& b, const std::string& message) {
  if (ir::provably_lt(a, b) || ir::provably_lt(b, a)) return;
  builder.require_le(1, max(a - b, b - a), message);
}

Tensor at_least(Tensor x, int rank) {
  while (x.rank() < rank) x = unsqueeze(x, 0);
  return x;
}

Tensor diagonal(const Tensor& x, const Index& offset, int64_t dim1, int64_t dim2) {
  require_rank(x, 2, ir::kFirstInnerVar, "the input");
  const std::vector<int> both = wrap_axes({dim1, dim2}, x.rank());
  const int rows = wrap_axis(dim1, x.rank());
  const int columns = wrap_axis(dim2, x.rank());
  const Index top = max(-offset, 0);
  const Index left = max(offset, 0);
  const Index length = max(min(x.size(rows) - top, x.size(columns) - left), 0);
  const Shape sizes = joined(removed(removed(x.sizes(), both[1]), both[0]), {length});
  return x.view(sizes, [&](const Coords& at) {
    const Coords source = inserted(inserted(first(at, x.rank() - 2), both[0], 0), both[1], 0);
    return replaced(replaced(source, rows, top + at.back()), columns, left + at.back());
  });
}

void define_views(Registry& r) {
  for (const char* name : {"alias", "detach", "lift_fresh"})
    r.def(fmt::format("{}(self)", name), [](const Call& c) { return c.self(); });
  for (const char* name : {"view", "_unsafe_view"}) {
    r.def(fmt::format("{}(self, size)", name), [](const Call& c) {
      return reshape(c.self(), inferred(c.builder(), c.sizes("size"), c.self().numel()));
    });
  }
  r.def("reshape(self, shape)", [](const Call& c) {
    return reshape_or_copy(c.self(), inferred(c.builder(), c.sizes("shape"), c.self().numel()));
  });
  r.def("view_as(self, other)",
        [](const Call& c) { return reshape(c.self(), c.tensor("other").sizes()); });
  r.def("reshape_as(self, other)",
        [](const Call& c) { return reshape_or_copy(c.self(), c.tensor("other").sizes()); });
  r.def("ravel(self)", [](const Call& c) {
    const Tensor x = c.self();
    return flattened(has_format(x, "contiguous_format") ? x : clone(x));
  });
  r.def("atleast_1d(self)", [](const Call& c) { return at_least(c.self(), 1); });
  r.def("atleast_2d(self)", [](const Call& c) { return at_least(c.self(), 2); });
  r.def("atleast_3d(self)", [](const Call& c) {
    return c.self().rank() < 3 ? unsqueeze(at_least(c.self(), 2), 2) : c.self();
  });
  r.def("flatten.using_ints(self, start_dim=0, end_dim=-1)", [](const Call& c) {
    const Tensor x = c.self();
    const int begin = c.axis("start_dim", x);
    const int end = std::min(c.axis("end_dim", x) + 1, x.rank());
    if (x.rank() > 0 && begin >= end) fail("start_dim comes after end_dim");
    const Index merged = ir::product(ir::pick(x.sizes(), axis_range(begin, end)));
    return reshape_or_copy(
        x, joined(joined(first(x.sizes(), begin), {merged}), last(x.sizes(), x.rank() - end)));
  });
  r.def("unflatten.int(self, dim, sizes)", [](const Call& c) {
    const Tensor x = c.self();
    const int axis = c.axis("dim", x);
    const Shape parts = inferred(c.builder(), c.sizes("sizes"), x.size(axis));
    return reshape(
        x, joined(joined(first(x.sizes(), axis), parts), last(x.sizes(), x.rank() - axis - 1)));
  });
  r.def("squeeze(self)", squeeze);
  r.def("squeeze.dim|dims(self, dim)", squeeze);
  r.def("unsqueeze(self, dim)", [](const Call& c) {
    return unsqueeze(c.self(), wrap_axis(c.integer("dim"), c.self().rank() + 1));
  });
  r.def("expand(self, size, ~implicit=False)", expand_to);
  r.def("broadcast_to(self, size)", expand_to);
  r.def("expand_as(self, other)",
        [](const Call& c) { return expand(c.self(), c.tensor("other").sizes()); });
  r.def("broadcast_tensors(tensors)",
        [](const Call& c) { return broadcast_all(c, c.tensors("tensors")); });
  r.def("meshgrid(tensors)", meshgrid);
  r.def("meshgrid.indexing(tensors, indexing)", meshgrid);

  r.def("permute(self, dims)", [](const Call& c) {
    const Tensor x = c.self();
    const std::vector<int64_t> dims = c.integers("dims");
    if (count(dims) != x.rank() || count(wrap_axes(dims, x.rank())) != x.rank())
      fail("{} dimensions are given for a tensor of rank {}", dims.size(), x.rank());
    std::vector<int> order;
    for (const int64_t dim : dims) order.push_back(wrap_axis(dim, x.rank()));
    return permute(x, order);
  });
  r.def("transpose.int(self, dim0, dim1)",
        [](const Call& c) { return transpose(c.self(), c.integer("dim0"), c.integer("dim1")); });
  r.def("t(self)", [](const Call& c) { return transpose(c.self(), 0, -1); });
  r.def("swapdims(self, dim0, dim1)",
        [](const Call& c) { return transpose(c.self(), c.integer("dim0"), c.integer("dim1")); });
  r.def("swapaxes(self, axis0, axis1)",
        [](const Call& c) { return transpose(c.self(), c.integer("axis0"), c.integer("axis1")); });
  for (const std::string_view name : {"mT", "mH", "matrix_H", "adjoint"}) {
    r.def(fmt::format("{}(self)", name), [=](const Call& c) {
      const Tensor turned = transpose(c.self(), c.self().rank() == 0 ? 0 : -2, -1);
      return name == "mT" ? turned : turned.conjugated();
    });
  }
  r.def("numpy_T(self)", [](const Call& c) {
    std::vector<int> order = axis_range(0, c.self().rank());
    std::ranges::reverse(order);
    return permute(c.self(), order);
  });
  r.def("movedim.int|intlist(self, source, destination)", move_axes);
  r.def("moveaxis.int|intlist(self, source, destination)", move_axes);
  r.def("diagonal(self, offset=0, dim1=0, dim2=1)", [](const Call& c) {
    return diagonal(c.self(), c.size("offset"), c.integer("dim1"), c.integer("dim2"));
  });
  r.def("unfold(self, dimension, size, step)", unfold);
}

}  // namespace pumice::ops
