// Copies, conversions, and tensors put together from parts.
#include <algorithm>

#include "ops/families.h"
#include "ops/window.h"

namespace pumice::ops {
namespace {

/// Whether PyTorch would find `x` to be in the memory format that the call asks for.
bool has_format(const Call& c, const Tensor& x, std::string_view otherwise) {
  const std::string_view format = c.has("memory_format") ? c.text("memory_format") : otherwise;
  if (!x.strided() || format == "preserve_format") return true;
  std::vector<int> order = axis_range(0, x.rank());
  if (format.starts_with("channels_last") && x.rank() > 2) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  Index expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (!x.size(*axis).is(1) && x.strided()->strides[*axis] != expected) return false;
    expected = expected * x.size(*axis);
  }
  return true;
}

Tensor to(const Call& c) {
  const Tensor x = c.self();
  const DType dtype = c.has("other") ? c.tensor("other").dtype() : c.dtype("dtype", x.dtype());
  const bool copy = c.flag("copy");
  return has_format(c, x, "preserve_format") && !copy && dtype == x.dtype() ? x : convert(x, dtype);
}

/// The element at `at` of parts laid end to end. The choice is a tree, so it stays shallow.
Expr joined_at(std::span<const Tensor> parts, int axis, const Coords& at, DType dtype) {
  if (parts.size() == 1) return ir::cast(parts[0].at(at), compute_type(dtype));
  const auto front = parts.first(parts.size() / 2);
  Index length;
  for (const Tensor& part : front) length = length + part.size(axis);
  const Expr back =
      joined_at(parts.subspan(front.size()), axis, replaced(at, axis, at[axis] - length), dtype);
  return guard(ir::less(at[axis], length), joined_at(front, axis, at, dtype), back);
}

Tensor cat(std::vector<Tensor> parts, int64_t dim) {
  if (parts.empty()) fail("there are no tensors to join");
  const DType dtype = result_type(parts);
  // For historical reasons a tensor of the sizes [0] may stand beside tensors of any rank.
  const Tensor any = parts[0];
  std::erase_if(parts, [](const Tensor& part) { return part.sizes() == Shape{0}; });
  if (parts.empty()) return convert(any, dtype);
  const int axis = wrap_axis(dim, parts[0].rank());
  Index length;
  for (const Tensor& part : parts) {
    require_sizes(part, replaced(parts[0].sizes(), axis, part.size(axis)), "a part");
    length = length + part.size(axis);
  }
  return any.builder().map(replaced(parts[0].sizes(), axis, length), dtype,
                           [&](const Coords& at) { return joined_at(parts, axis, at, dtype); });
}

Tensor pad_with_constant(const Call& c) {
  const Tensor x = c.self();
  const Shape amounts = c.sizes("pad");
  if (count(amounts) % 2 != 0 || count(amounts) > 2 * x.rank()) {
    fail("{} amounts of padding do not suit a tensor of rank {}", amounts.size(), x.rank());
  }
  Shape sizes = x.sizes();
  Coords before(x.rank());
  for (int i = 0; i < count(amounts); i += 2) {
    const int axis = x.rank() - 1 - i / 2;
    before[axis] = amounts[i];
    sizes[axis] = sizes[axis] + amounts[i] + amounts[i + 1];
  }
  const Expr value = c.has("value") ? c.tensor("value").at({}) : ir::boolean(false);
  return c.builder().map(sizes, x.dtype(), [&](Coords at) {
    for (int axis = 0; axis < x.rank(); ++axis) at[axis] = at[axis] - before[axis];
    return guard(inside(at, x.sizes()), x.at(at), ir::cast(value, compute_type(x.dtype())));
  });
}

}  // namespace

void define_copies(Registry& r) {
  r.def("clone(self, ~memory_format=None)", [](const Call& c) { return clone(c.self()); });
  r.def("contiguous(self, memory_format='contiguous_format')", [](const Call& c) {
    return has_format(c, c.self(), "contiguous_format") ? c.self() : clone(c.self());
  });
  r.def("copy(self, src, ~non_blocking=False)", [](const Call& c) {
    return convert(expand(c.tensor("src"), c.self().sizes()), c.self().dtype());
  });
  r.def(
      "_to_copy(self, dtype=None, ~layout=None, ~device=None, ~pin_memory=None, "
      "~non_blocking=False, "
      "~memory_format=None)",
      [](const Call& c) { return convert(c.self(), c.dtype("dtype", c.self().dtype())); });
  constexpr std::string_view kHow = "~non_blocking=False, copy=False, memory_format=None";
  r.def(fmt::format("to.dtype(self, dtype, {})", kHow), to);
  r.def(fmt::format("to.device(self, ~device, dtype, {})", kHow), to);
  r.def(fmt::format("to.other(self, other, {})", kHow), to);
  r.def(fmt::format(
            "to.dtype_layout(self, dtype=None, ~layout=None, ~device=None, ~pin_memory=None, {})",
            kHow),
        to);
  r.def("type_as(self, other)", to);

  r.def("cat(tensors, dim=0)",
        [](const Call& c) { return cat(c.tensors("tensors"), c.integer("dim")); });
  r.def("stack(tensors, dim=0)", [](const Call& c) {
    std::vector<Tensor> parts = c.tensors("tensors");
    for (Tensor& part : parts) part = unsqueeze(part, wrap_axis(c.integer("dim"), part.rank() + 1));
    return cat(parts, c.integer("dim"));
  });
  r.def("constant_pad_nd(self, pad, value=0)", pad_with_constant);
  r.def("pad(self, pad, mode='constant', value=None)", pad_with_constant);
}

}  // namespace pumice::ops
