// Sampling at positions from data, which run from -1 to 1 across the image.
#include "builder/taps.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

// In the order of PyTorch's numbers for them.
enum class Interpolation : std::uint8_t { Linear, Nearest, Cubic };
enum class Outside : std::uint8_t { Zeros, Border, Reflection };

template <typename Mode>
Mode mode_of(const Call& c, const char* name) {
  if (c.integer(name) < 0 || c.integer(name) > 2) fail("there is no {} {}", name, c.integer(name));
  return static_cast<Mode>(c.integer(name));
}

/// One axis of the image.
struct Sampler {
  Index size;
  Outside outside;
  bool align_corners;

  Taps taps(const Expr& normalized, Interpolation interpolation) const {
    const Expr length = from_index(align_corners ? size - 1 : size, normalized->dtype);
    const Expr pixel = (normalized + 1) * (length * 0.5) - (align_corners ? 0 : 0.5);
    if (interpolation == Interpolation::Nearest)
      return {tap(call(fn::round, {padded(pixel)}), constant(1, pixel->dtype))};
    if (interpolation == Interpolation::Linear) {
      const Expr below = call(fn::floor, {padded(pixel)});
      const Expr fraction = padded(pixel) - below;
      return {tap(below, 1 - fraction), tap(below + 1, fraction)};
    }
    const Expr below = call(fn::floor, {pixel});
    Taps four;
    for (const Expr& weight : cubic_weights(pixel - below))
      four.push_back(tap(call(fn::round, {padded(below + (count(four) - 1))}), weight));
    return four;
  }

  Tap tap(const Expr& pixel, const Expr& weight) const {
    return {ir::to_index(pixel, size), weight,
            (pixel >= 0) & (pixel < from_index(size, pixel->dtype))};
  }

  Expr padded(Expr pixel) const {
    if (outside == Outside::Zeros) return pixel;
    if (outside == Outside::Reflection) {
      const double margin = align_corners ? 0 : 0.5;
      const Expr period = from_index(max(align_corners ? size - 1 : size, 1) * 2, pixel->dtype);
      const Expr distance = call(fn::abs, {pixel + margin});
      const Expr rest = distance - call(fn::floor, {distance / period}) * period;
      pixel = minimum(rest, period - rest) - margin;
    }
    // NaN goes to the first pixel.
    return where(pixel > 0, minimum(pixel, from_index(size - 1, pixel->dtype)),
                 constant(0, pixel->dtype));
  }
};

Tensor sample(const Call& c) {
  const Tensor x = c.self();
  const Tensor grid = c.tensor("grid");
  require_rank(x, 4, 5, "the input");
  require_rank(grid, x.rank(), x.rank(), "the grid");
  if (!is_float(x.dtype())) fail("the input must hold floats, not {}", x.dtype());
  const int rank = x.rank() - 2;
  const Shape points = ir::pick(grid.sizes(), axis_range(1, rank + 1));
  require_sizes(grid, joined(joined({x.size(0)}, points), {rank}), "the grid");
  const auto interpolation = mode_of<Interpolation>(c, "interpolation_mode");
  const auto outside = mode_of<Outside>(c, "padding_mode");
  return c.builder().map(joined(first(x.sizes(), 2), points), x.dtype(), [&](const Coords& at) {
    std::vector<Taps> taps;
    for (int axis = 0; axis < rank; ++axis) {
      // A grid lists the innermost axis first.
      const Expr position = grid.at(joined(removed(at, 1), {rank - 1 - axis}));
      const Sampler sampler{x.size(2 + axis), outside, c.flag("align_corners")};
      taps.push_back(sampler.taps(cast(position, compute_type(x.dtype())), interpolation));
    }
    return interpolate(x, first(at, 2), taps);
  });
}

Tensor affine_grid(const Call& c) {
  const Tensor theta = c.self();
  const Shape sizes = c.sizes("size");
  const int rank = count(sizes) - 2;
  if (rank != 2 && rank != 3) fail("size must have 4 or 5 entries, not {}", sizes.size());
  require_sizes(theta, {sizes[0], rank, rank + 1}, "theta");
  const DType dtype = compute_type(theta.dtype());
  const bool align_corners = c.flag("align_corners");
  return c.builder().map(joined(removed(sizes, 1), {rank}), theta.dtype(), [&](const Coords& at) {
    Expr total = theta.at({at[0], at.back(), rank});
    for (int axis = 0; axis < rank; ++axis) {
      const Index& size = sizes[2 + axis];
      const Expr position = from_index(at[1 + axis] * 2 + 1 - size, dtype) /
                            from_index(max(align_corners ? size - 1 : size, 1), dtype);
      total = total + position * theta.at({at[0], at.back(), rank - 1 - axis});
    }
    return total;
  });
}

}  // namespace

void define_grids(Registry& r) {
  for (const char* name : {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}) {
    r.def(fmt::format("{}(input, grid, interpolation_mode, padding_mode, align_corners)", name),
          sample);
  }
  r.def("affine_grid_generator(theta, size, align_corners)", affine_grid);
}

}  // namespace pumice::ops
