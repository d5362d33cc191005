// Operators that speak of PyTorch's memory. Pumice lays tensors out as it likes, so these go by
// the strides that the front end recorded.
#include <algorithm>

#include "ops/families.h"

namespace pumice::ops {
namespace {

using Strided = Tensor::Strided;

/// The axes from outermost to innermost.
std::vector<int> order_of(std::string_view format, int rank) {
  std::vector<int> order = axis_range(0, rank);
  if (format.starts_with("channels_last") && rank > 2)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Shape dense_strides(const Shape& sizes, std::string_view format) {
  const std::vector<int> order = order_of(format, count(sizes));
  Shape strides(sizes.size());
  Index stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * sizes[*axis];
  }
  return strides;
}

Strided strided_of(const Tensor& x) {
  return x.strided().value_or(Strided{dense_strides(x.sizes(), "contiguous_format"), 0});
}

/// The elements of a tensor in the order of PyTorch's memory, in which they must leave no gaps.
Tensor memory_of(const Tensor& x) {
  if (x.numel().is(0)) return flattened(x);
  const Shape strides = strided_of(x).strides;
  std::vector<int> left = axis_range(0, x.rank());
  std::vector<int> order;
  for (Index stride = 1; !left.empty();) {
    const auto next = std::ranges::find_if(
        left, [&](int axis) { return x.size(axis).is(1) || strides[axis] == stride; });
    if (next == left.end()) unsupported("the tensor's memory has gaps or overlaps");
    stride = stride * x.size(*next);
    order.insert(order.begin(), *next);
    left.erase(next);
  }
  return flattened(permute(x, order));
}

/// A strided view of `memory`, whose first element lies at `origin` in PyTorch's storage.
Tensor strided_view(const Tensor& memory, const Index& origin, const Shape& sizes,
                    const Strided& strided) {
  Builder& builder = memory.builder();
  if (sizes.size() != strided.strides.size()) fail("sizes and strides differ in length");
  const Index start = strided.offset - origin;
  Index end = start + 1;
  for (int axis = 0; axis < count(sizes); ++axis) {
    builder.require_le(0, sizes[axis], "a size is negative");
    builder.require_le(0, strided.strides[axis], "a stride is negative");
    end = end + (sizes[axis] - 1) * strided.strides[axis];
  }
  if (!ir::product(sizes).is(0)) {
    constexpr const char* kOutside = "the view reaches beyond the tensor that the model was given";
    if (ir::provably_lt(start, 0) || ir::provably_lt(memory.numel(), end)) unsupported(kOutside);
    builder.require_le(0, start, kOutside);
    builder.require_le(end, memory.numel(), kOutside);
  }
  return memory.view(sizes, [&](const Coords& at) {
    Index position = start;
    for (int axis = 0; axis < count(at); ++axis)
      position = position + at[axis] * strided.strides[axis];
    return Coords{position};
  });
}

Strided strided_argument(const Call& c) {
  return {c.sizes("stride"),
          c.has("storage_offset") ? c.size("storage_offset") : strided_of(c.self()).offset};
}

Tensor as_strided(const Call& c) {
  const Tensor base = c.self().base();
  return strided_view(memory_of(base), strided_of(base).offset, c.sizes("size"),
                      strided_argument(c));
}

Tensor as_strided_scatter(const Call& c) {
  const Tensor base = c.self().base();
  const Index origin = strided_of(base).offset;
  const Tensor memory = clone(memory_of(base));
  strided_view(memory, origin, c.sizes("size"), strided_argument(c)).assign(c.tensor("src"));
  return strided_view(memory, origin, c.self().sizes(), strided_of(c.self()));
}

/// Keeps the storage, or what it holds if it must grow. PyTorch leaves new elements undefined.
Tensor resized(const Call& c, const Shape& sizes) {
  Tensor x = c.self();
  const std::string format = c.has("memory_format") ? c.text("memory_format") : "";
  if (sizes == x.sizes() && format.empty()) return x;
  const Strided strided{dense_strides(sizes, format), strided_of(x).offset};
  const Index origin = strided_of(x.base()).offset;
  const Tensor old = memory_of(x.base());
  const Index needed = strided.offset - origin + ir::product(sizes);
  if (ir::provably_le(needed, old.numel())) return strided_view(old, origin, sizes, strided);
  const Tensor grown = c.builder().map({needed}, x.dtype(), [&](const Coords& at) {
    return guard(ir::less(at[0], old.numel()), old.at(at), constant(0, x.dtype()));
  });
  return strided_view(grown, origin, sizes, strided);
}

}  // namespace

bool has_format(const Tensor& x, std::string_view format) {
  if (!x.strided() || format == "preserve_format" || x.numel().is(0)) return true;
  const Shape dense = dense_strides(x.sizes(), format);
  return std::ranges::all_of(axis_range(0, x.rank()), [&](int axis) {
    return x.size(axis).is(1) || x.strided()->strides[axis] == dense[axis];
  });
}

void define_strides(Registry& r) {
  r.def("as_strided(self, size, stride, storage_offset=None)", as_strided);
  r.def("_reshape_alias(self, size, stride)", as_strided);
  r.def("as_strided_scatter(self, src, size, stride, storage_offset=None)", as_strided_scatter);
  r.def("resize_(self, size, memory_format=None)",
        [](const Call& c) { return resized(c, c.sizes("size")); });
  r.def("resize(self, size, memory_format=None)",
        [](const Call& c) { return clone(resized(c, c.sizes("size"))); });
  r.def("resize_as_(self, the_template, memory_format=None)",
        [](const Call& c) { return resized(c, c.tensor("the_template").sizes()); });

  r.def("sym_stride.int(self, dim)", [](const Call& c) {
    require_rank(c.self(), 1, ir::kMaxRank, "the input");
    return strided_of(c.self()).strides[c.axis("dim", c.self())];
  });
  r.def("sym_storage_offset(self)", [](const Call& c) { return strided_of(c.self()).offset; });
  r.def("sym_is_contiguous(self, memory_format='contiguous_format')",
        [](const Call& c) { return Index(has_format(c.self(), c.text("memory_format")) ? 1 : 0); });
}

}  // namespace pumice::ops
