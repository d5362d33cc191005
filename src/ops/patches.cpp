// Between an image and the matrix whose columns are its windows.
#include "builder/window.h"
#include "ops/families.h"
#include "ops/sizes.h"

namespace pumice::ops {
namespace {

Window window_of(const Call& c) {
  return {c.sizes("kernel_size", 2), c.sizes("stride", 2), c.sizes("padding", 2),
          c.sizes("dilation", 2)};
}

Tensor im2col(const Call& c) {
  const Tensor x = c.self();
  require_rank(x, 3, 4, "the input");
  const Window window = window_of(c);
  const Shape image = last(x.sizes(), 2);
  const Shape positions = window.positions(c.builder(), image, window.padding);
  const int planes = x.rank() - 2;
  const Shape sizes = joined(joined(first(x.sizes(), planes), window.kernel), positions);
  const Tensor patches = c.builder().map(sizes, x.dtype(), [&](const Coords& at) {
    const Coords place = window.source(last(at, 2), {at[planes], at[planes + 1]});
    return guard(inside(place, image), x.at(joined(first(at, planes), place)),
                 constant(0, x.dtype()));
  });
  return reshape(patches,
                 joined(first(x.sizes(), planes - 1),
                        {x.size(-3) * ir::product(window.kernel), ir::product(positions)}));
}

Tensor col2im(const Call& c) {
  const Tensor x = c.self();
  require_rank(x, 2, 3, "the input");
  const Window window = window_of(c);
  const Shape image = rather_fixed(c.builder(), c.sizes("output_size", 2));
  const Shape positions = window.positions(c.builder(), image, window.padding);
  c.builder().require_equal(x.size(-1), ir::product(positions), "the columns and the windows");
  const Shape planes =
      joined(first(x.sizes(), x.rank() - 2), {x.size(-2) / ir::product(window.kernel)});
  const Tensor patches = reshape(x, joined(joined(planes, window.kernel), positions));
  return c.builder().map(joined(planes, image), x.dtype(), [&](const Coords& at) {
    return c.builder().sum(window.kernel, x.dtype(), [&](const Coords& offset) {
      const auto [position, exists] = window.covering(last(at, 2), offset, positions);
      return guard(exists, patches.at(joined(joined(first(at, count(planes)), offset), position)),
                   constant(0, x.dtype()));
    });
  });
}

}  // namespace

void define_patches(Registry& r) {
  r.def("im2col(self, kernel_size, dilation, padding, stride)", im2col);
  r.def("col2im(self, output_size, kernel_size, dilation, padding, stride)", col2im);
}

}  // namespace pumice::ops
