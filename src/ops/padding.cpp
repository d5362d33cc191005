#include "builder/window.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The amounts by axis. PyTorch lists them in pairs from the last axis; a negative one crops.
struct Padding {
  Coords before;
  Coords after;
  Shape sizes;

  Padding(const Tensor& x, const Shape& amounts)
      : before(x.rank()), after(x.rank()), sizes(x.sizes()) {
    if (count(amounts) % 2 != 0 || count(amounts) > 2 * x.rank())
      fail("{} amounts of padding do not suit a tensor of rank {}", amounts.size(), x.rank());
    for (int i = 0; i < count(amounts); i += 2) {
      const int axis = x.rank() - 1 - i / 2;
      before[axis] = amounts[i];
      after[axis] = amounts[i + 1];
      sizes[axis] = sizes[axis] + amounts[i] + amounts[i + 1];
    }
  }
};

Tensor pad_with_constant(const Call& c) {
  const Tensor x = c.self();
  const Padding padding(x, c.sizes("pad"));
  const Expr value = c.has("value") ? c.tensor("value").at({}) : ir::boolean(false);
  return c.builder().map(padding.sizes, x.dtype(), [&](Coords at) {
    for (int axis = 0; axis < x.rank(); ++axis) at[axis] = at[axis] - padding.before[axis];
    return guard(inside(at, x.sizes()), x.at(at), cast(value, x.dtype()));
  });
}

/// Brings a position in the padding back into an axis of `size`.
Index source_of(Builder& builder, std::string_view mode, const Index& position, const Index& size,
                const Index& before, const Index& after) {
  const Index widest = max(before, after);
  if (mode == "replicate") {
    builder.require_le(1, size, "an empty dimension has no edge to replicate");
    return min(max(position, 0), size - 1);
  }
  if (mode == "reflect") {
    builder.require_le(widest + 1, size, "the padding must be smaller than the dimension");
    const Index distance = max(position, -position);
    return min(distance, (size - 1) * 2 - distance);
  }
  if (mode != "circular") fail("there is no padding mode '{}'", mode);
  // Cropping comes first, and what is left wraps around.
  const Index start = max(-before, 0);
  const Index length = size - start - max(-after, 0);
  builder.require_le(max(widest, 0), length, "the padding wraps around more than once");
  return start + wrapped(position - start, length);
}

Tensor pad_from_within(const Tensor& x, const Shape& amounts, std::string_view mode) {
  const Padding padding(x, amounts);
  return clone(x.view(padding.sizes, [&](Coords at) {
    for (int axis = x.rank() - count(amounts) / 2; axis < x.rank(); ++axis) {
      at[axis] = source_of(x.builder(), mode, at[axis] - padding.before[axis], x.size(axis),
                           padding.before[axis], padding.after[axis]);
    }
    return at;
  }));
}

}  // namespace

void define_padding(Registry& r) {
  r.def("constant_pad_nd(self, pad, value=0)", pad_with_constant);
  r.def("pad(self, pad, mode='constant', value=None)", [](const Call& c) {
    if (c.text("mode") == "constant") return pad_with_constant(c);
    if (c.has("value") && c.real("value") != 0) fail("only constant padding takes a value");
    return pad_from_within(c.self(), c.sizes("pad"), c.text("mode"));
  });
  r.def("_pad_circular(self, pad)",
        [](const Call& c) { return pad_from_within(c.self(), c.sizes("pad"), "circular"); });
  for (const int rank : {1, 2, 3}) {
    const auto in_mode = [rank](const char* mode) {
      return [=](const Call& c) {
        require_rank(c.self(), rank + 1, rank + 2, "the input");
        return pad_from_within(c.self(), c.sizes("padding", 2 * rank), mode);
      };
    };
    r.def(fmt::format("reflection_pad{}d(self, padding)", rank), in_mode("reflect"));
    r.def(fmt::format("replication_pad{}d(self, padding)", rank), in_mode("replicate"));
  }
}

}  // namespace pumice::ops
