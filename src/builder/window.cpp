#include "builder/window.h"

namespace pumice::ops {

void Window::validate(Builder& builder) const {
  for (int axis = 0; axis < rank(); ++axis) {
    builder.require_le(1, kernel[axis], "the kernel size must be positive");
    builder.require_le(1, stride[axis], "the stride must be positive");
    builder.require_le(1, dilation[axis], "the dilation must be positive");
    builder.require_le(0, padding[axis], "the padding must not be negative");
  }
}

Shape Window::positions(Builder& builder, const Shape& input, const Shape& after,
                        bool ceil_mode) const {
  validate(builder);
  Shape sizes;
  for (int axis = 0; axis < rank(); ++axis) {
    const Index reach = dilation[axis] * (kernel[axis] - 1) + 1;
    const Index room = input[axis] + padding[axis] + after[axis] - reach;
    Index size = room / stride[axis] + 1;
    if (ceil_mode) {
      // The last window may hang over the end, but must start before the padding there.
      size = min(ceil_div(room, stride[axis]) + 1,
                 ceil_div(input[axis] + padding[axis], stride[axis]));
    }
    builder.require_le(
        1, size, fmt::format("a window of {} does not fit an input of {}", reach, input[axis]));
    sizes.push_back(size);
  }
  return sizes;
}

Coords Window::source(const Coords& position, const Coords& offset) const {
  Coords at;
  for (int axis = 0; axis < rank(); ++axis)
    at.push_back(position[axis] * stride[axis] + offset[axis] * dilation[axis] - padding[axis]);
  return at;
}

std::pair<Coords, Expr> Window::covering(const Coords& place, const Coords& offset,
                                         const Shape& positions) const {
  Coords position;
  Expr hit = ir::boolean(true);
  for (int axis = 0; axis < rank(); ++axis) {
    const Index steps = place[axis] + padding[axis] - offset[axis] * dilation[axis];
    position.push_back(steps / stride[axis]);
    hit = hit & ir::less(steps % stride[axis], 1);
  }
  return {position, hit & inside(position, positions)};
}

Expr inside(const Coords& at, const Shape& sizes) {
  Expr all = ir::boolean(true);
  for (int axis = 0; axis < count(at); ++axis) all = all & ir::in_range(at[axis], sizes[axis]);
  return all;
}

}  // namespace pumice::ops
