// Copies, conversions, and tensors put together from parts.
#include <algorithm>

#include "ir/analysis.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Tensor to(const Call& c) {
  const Tensor x = c.self();
  const DType dtype = c.has("other") ? c.tensor("other").dtype() : c.dtype("dtype", x.dtype());
  const bool copy = c.flag("copy");
  const bool fits = !c.has("memory_format") || has_format(x, c.text("memory_format"));
  return fits && !copy && dtype == x.dtype() ? x : convert_freely(x, dtype);
}

/// The element at `at` of parts laid end to end. The choice is a tree, so it stays shallow.
Expr joined_at(std::span<const Tensor> parts, int axis, const Coords& at, DType dtype) {
  if (parts.size() == 1) return cast(parts[0].at(at), compute_type(dtype));
  const auto front = parts.first(parts.size() / 2);
  Index length;
  for (const Tensor& part : front) length = length + part.size(axis);
  const Expr back =
      joined_at(parts.subspan(front.size()), axis, replaced(at, axis, at[axis] - length), dtype);
  return guard(ir::less(at[axis], length), joined_at(front, axis, at, dtype), back);
}

/// Joins the argument `tensors`, each brought to a suitable rank by `raise`.
Tensor cat_raised(const Call& c, int64_t dim, const std::function<Tensor(const Tensor&)>& raise) {
  std::vector<Tensor> parts = c.tensors("tensors");
  std::ranges::transform(parts, parts.begin(), raise);
  return cat(parts, dim);
}

}  // namespace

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
  const Shape sizes = replaced(parts[0].sizes(), axis, length);
  // As an expression it fuses with its neighbours, but each element costs as much as all parts.
  constexpr int64_t kSmall = 1 << 14;
  const bool small = ir::product(sizes).range().hi <= kSmall;
  if (count(parts) <= (small ? 4 : 1) * ir::kFewParts) {
    return any.builder().map(sizes, dtype,
                             [&](const Coords& at) { return joined_at(parts, axis, at, dtype); });
  }
  ir::Concat concat{.axis = axis};
  for (const Tensor& part : parts) {
    concat.parts.push_back(
        cast(part.at(axes_of(replaced(sizes, axis, part.size(axis)))), compute_type(dtype)));
    concat.lengths.push_back(part.size(axis));
  }
  return any.builder().add({.primitive = std::move(concat), .dtype = dtype, .sizes = sizes});
}

void define_copies(Registry& r) {
  r.def("clone(self, ~memory_format=None)", [](const Call& c) { return clone(c.self()); });
  r.def("contiguous(self, memory_format='contiguous_format')", [](const Call& c) {
    return has_format(c.self(), c.text("memory_format")) ? c.self() : clone(c.self());
  });
  r.def("copy(self, src, ~non_blocking=False)", [](const Call& c) {
    return convert_freely(expand(c.tensor("src"), c.self().sizes()), c.self().dtype());
  });
  r.def(
      "_to_copy(self, dtype=None, ~layout=None, ~device=None, ~pin_memory=None, "
      "~non_blocking=False, "
      "~memory_format=None)",
      [](const Call& c) { return convert_freely(c.self(), c.dtype("dtype", c.self().dtype())); });
  constexpr std::string_view kHow = "~non_blocking=False, copy=False, memory_format=None";
  r.def(fmt::format("to.dtype(self, dtype, {})", kHow), to);
  r.def(fmt::format("to.device(self, ~device, dtype, {})", kHow), to);
  r.def(fmt::format("to.other(self, other, {})", kHow), to);
  r.def(fmt::format(
            "to.dtype_layout(self, dtype=None, ~layout=None, ~device=None, ~pin_memory=None, {})",
            kHow),
        to);
  r.def("type_as(self, other)", to);

  for (const char* name : {"cat", "concat", "concatenate"}) {
    r.def(fmt::format("{}(tensors, dim=0)", name),
          [](const Call& c) { return cat(c.tensors("tensors"), c.integer("dim")); });
  }
  r.def("stack(tensors, dim=0)", [](const Call& c) {
    const int64_t dim = c.integer("dim");
    return cat_raised(c, dim,
                      [&](const Tensor& x) { return unsqueeze(x, wrap_axis(dim, x.rank() + 1)); });
  });
  r.def("hstack(tensors)", [](const Call& c) {
    const std::vector<Tensor> parts = c.tensors("tensors");
    return cat_raised(c, !parts.empty() && parts[0].rank() > 1 ? 1 : 0,
                      [](const Tensor& x) { return at_least(x, 1); });
  });
  r.def("vstack(tensors)", [](const Call& c) {
    return cat_raised(c, 0, [](const Tensor& x) { return at_least(x, 2); });
  });
  r.def("dstack(tensors)", [](const Call& c) {
    return cat_raised(
        c, 2, [](const Tensor& x) { return x.rank() < 3 ? unsqueeze(at_least(x, 2), 2) : x; });
  });
}

}  // namespace pumice::ops
