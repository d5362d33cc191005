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

  /// The slopes are by the normalized position.
  Taps taps(const Expr& normalized, Interpolation interpolation) const {
    const Expr half = from_index(align_corners ? size - 1 : size, normalized->dtype) * 0.5;
    const Expr pixel = (normalized + 1) * half - (align_corners ? 0 : 0.5);
    const auto [inside, slope] = padded(pixel);
    if (interpolation == Interpolation::Nearest)
      return {tap(call(fn::round, {inside}), constant(1, pixel->dtype), constant(0, pixel->dtype))};
    if (interpolation == Interpolation::Linear) {
      Taps two = linear_taps(inside, size);
      for (Tap& one : two) one.slope = one.slope * slope * half;
      return two;
    }
    const Expr below = call(fn::floor, {pixel});
    Taps four;
    for (int i = 0; i < 4; ++i) {
      four.push_back(tap(call(fn::round, {padded(below + (i - 1)).first}),
                         cubic_weights(pixel - below).at(i),
                         cubic_slopes(pixel - below).at(i) * half));
    }
    return four;
  }

  Tap tap(const Expr& pixel, const Expr& weight, const Expr& slope) const {
    return {ir::to_index(pixel, size), weight,
            (pixel >= 0) & (pixel < from_index(size, pixel->dtype)), slope};
  }

  /// The pixel that stands for this one, and how it moves with it.
  std::pair<Expr, Expr> padded(Expr pixel) const {
    const Expr zero = constant(0, pixel->dtype);
    Expr slope = constant(1, pixel->dtype);
    if (outside == Outside::Zeros) return {pixel, slope};
    if (outside == Outside::Reflection) {
      const double margin = align_corners ? 0 : 0.5;
      const Expr period = from_index(max(align_corners ? size - 1 : size, 1) * 2, pixel->dtype);
      const Expr distance = call(fn::abs, {pixel + margin});
      const Expr rest = distance - call(fn::floor, {distance / period}) * period;
      slope = where((pixel + margin < 0) ^ (rest < period * 0.5), slope, -slope);
      pixel = minimum(rest, period - rest) - margin;
    }
    // NaN goes to the first pixel.
    const Expr end = from_index(size - 1, pixel->dtype);
    return {where(pixel > 0, minimum(pixel, end), zero),
            where((pixel > 0) & (pixel < end), slope, zero)};
  }
};

class Sampling {
 public:
  explicit Sampling(const Call& c)
      : x_(c.tensor("input")),
        grid_(c.tensor("grid")),
        interpolation_(mode_of<Interpolation>(c, "interpolation_mode")),
        outside_(mode_of<Outside>(c, "padding_mode")),
        align_corners_(c.flag("align_corners")),
        rank_(x_.rank() - 2) {
    require_rank(x_, 4, 5, "the input");
    require_rank(grid_, x_.rank(), x_.rank(), "the grid");
    if (!is_float(x_.dtype())) fail("the input must hold floats, not {}", x_.dtype());
    const Shape points = ir::pick(grid_.sizes(), axis_range(1, rank_ + 1));
    require_sizes(grid_, joined(joined({x_.size(0)}, points), {rank_}), "the grid");
    sizes_ = joined(first(x_.sizes(), 2), points);
  }

  Tensor forward() const {
    return x_.builder().map(sizes_, x_.dtype(), [&](const Coords& at) {
      return interpolate(x_, first(at, 2), taps(at));
    });
  }

  List backward(const Tensor& gradient) const {
    Builder& builder = x_.builder();
    require_sizes(gradient, sizes_, "the gradient");
    const auto write = [&](const Coords& point) {
      const Coords at = first(point, x_.rank());
      Write one{first(at, 2), gradient.at(at)};
      for (int axis = 0; const Taps& all : taps(at)) {
        const Tap tap = tap_at(all, point[x_.rank() + axis], x_.size(2 + axis));
        one = {joined(one.target, {tap.position}), one.value * tap.weight, one.valid & tap.exists};
        ++axis;
      }
      return one;
    };
    const Shape neighbours(rank_, count(taps(axes_of(sizes_))[0]));
    return {builder.scatter(zeros(builder, x_.sizes(), x_.dtype()), joined(sizes_, neighbours),
                            write, &fn::add),
            builder.map(grid_.sizes(), grid_.dtype(), [&](const Coords& point) {
              return builder.sum({x_.size(1)}, x_.dtype(), [&](const Coords& channel) {
                const Coords at = inserted(first(point, rank_ + 1), 1, channel[0]);
                Expr slope = interpolate_slope(x_, first(at, 2), taps(at), 0);
                for (int axis = 1; axis < rank_; ++axis)
                  slope = where(ir::less(point.back(), rank_ - axis),
                                interpolate_slope(x_, first(at, 2), taps(at), axis), slope);
                return slope * gradient.at(at);
              });
            })};
  }

 private:
  std::vector<Taps> taps(const Coords& at) const {
    std::vector<Taps> all;
    for (int axis = 0; axis < rank_; ++axis) {
      // A grid lists the innermost axis first.
      const Expr position = grid_.at(joined(removed(at, 1), {rank_ - 1 - axis}));
      const Sampler sampler{x_.size(2 + axis), outside_, align_corners_};
      all.push_back(sampler.taps(cast(position, compute_type(x_.dtype())), interpolation_));
    }
    return all;
  }

  Tensor x_;
  Tensor grid_;
  Interpolation interpolation_;
  Outside outside_;
  bool align_corners_;
  int rank_;
  Shape sizes_;
};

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
  constexpr std::string_view kSampling =
      "input, grid, interpolation_mode, padding_mode, align_corners";
  for (const char* name : {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"})
    r.def(fmt::format("{}({})", name, kSampling),
          [](const Call& c) { return Sampling(c).forward(); });
  for (const int rank : {2, 3}) {
    r.def(fmt::format("grid_sampler_{}d_backward(grad_output, {}, output_mask)", rank, kSampling),
          [](const Call& c) {
            List gradients = Sampling(c).backward(c.self());
            if (c.integers("output_mask", 2)[0] == 0) gradients[0] = {};
            return gradients;
          });
  }
  r.def("affine_grid_generator(theta, size, align_corners)", affine_grid);
}

}  // namespace pumice::ops
