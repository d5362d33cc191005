// Pooling over sliding windows and over adaptive cells, and its gradients.
#include "builder/window.h"
#include "ops/families.h"
#include "ops/indexing.h"
#include "ops/sizes.h"

namespace pumice::ops {
namespace {

/// One region of the last axes of `x` for each of `positions`.
struct Pooling {
  /// Takes a point and an offset to another point, and says whether there is one.
  using Link = std::function<std::pair<Coords, Expr>(const Coords& point, const Coords& offset)>;

  Tensor x;
  Shape image;
  Shape positions;
  Shape reach;  ///< of the offsets that `member` takes
  Link member;  ///< from a position to the places in its region
  Shape overlap;
  Link
      owner;  ///< from a place to the positions whose regions hold it, with offsets below `overlap`
  std::function<Index(const Coords& position)> divisor;

  Pooling(const Tensor& input, int rank) : x(input) {
    require_rank(x, rank + 1, rank + 2, "the input");
    image = last(x.sizes(), rank);
    for (const Index& size : image) x.builder().require_le(1, size, "the image is empty");
  }

  /// `all` with its last axes replaced.
  static Coords moved(const Coords& all, const Coords& point) {
    return joined(first(all, count(all) - count(point)), point);
  }
  Shape sizes() const { return moved(x.sizes(), positions); }

  /// Reduces over the region at `at`. `element` gets each element and its place.
  Expr reduce(const Coords& at, const ir::Function& function, const Expr& initial,
              const std::function<Expr(const Expr&, const Coords&)>& element) const {
    return x.builder().reduce(function, reach, initial, [&](const Coords& offset) {
      const auto [place, exists] = member(last(at, count(image)), offset);
      return guard(exists, element(x.at(moved(at, place)), place), initial);
    });
  }
};

Pooling sliding(const Call& c, int rank) {
  Pooling p(c.tensor("self"), rank);
  if (rank > 1) c.builder().require_le(1, last(p.x.sizes(), rank + 1)[0], "there is no channel");
  const Shape kernel = c.sizes("kernel_size", rank);
  const Window window{kernel, c.sizes("stride").empty() ? kernel : c.sizes("stride", rank),
                      c.sizes("padding", rank),
                      c.has("dilation") ? c.sizes("dilation", rank) : Shape(rank, 1)};
  p.positions = window.positions(c.builder(), p.image, window.padding, c.flag("ceil_mode"));
  for (int axis = 0; axis < rank; ++axis) {
    c.builder().require_le(2 * window.padding[axis], kernel[axis],
                           "the padding must be at most half of the kernel size");
  }
  c.builder().require_le(1, p.x.size(-1 - count(kernel)), "the input has no channels");
  if (c.has("divisor_override") && c.size("divisor_override").is(0)) fail("the divisor is 0");
  p.reach = p.overlap = kernel;
  p.member = [window, image = p.image](const Coords& position, const Coords& offset) {
    const Coords place = window.source(position, offset);
    return std::pair(place, inside(place, image));
  };
  p.owner = [window, positions = p.positions](const Coords& place, const Coords& offset) {
    return window.covering(place, offset, positions);
  };
  p.divisor = [&c, window, image = p.image](const Coords& position) {
    const bool with_padding = c.flag("count_include_pad");
    if (c.has("divisor_override")) return c.size("divisor_override");
    const Coords start = window.source(position, Coords(position.size()));
    Index area = 1;
    for (int axis = 0; axis < window.rank(); ++axis) {
      const Index margin = with_padding ? window.padding[axis] : 0;
      area = area * (min(start[axis] + window.kernel[axis], image[axis] + margin) -
                     max(start[axis], -margin));
    }
    return area;
  };
  return p;
}

/// Laid over each other, the grids `from` and `to` have cells that touch: for a cell of the first,
/// these are a run along each axis of the second.
struct Overlay {
  Shape from;
  Shape to;

  Index start(const Coords& cell, int axis) const {
    return from[axis].is(0) ? 0 : cell[axis] * to[axis] / from[axis];
  }
  Shape lengths(const Coords& cell) const {
    Shape runs(from.size());
    for (int axis = 0; axis < count(from); ++axis) {
      if (from[axis].is(0)) continue;
      runs[axis] = ceil_div((cell[axis] + 1) * to[axis], from[axis]) - start(cell, axis);
    }
    return runs;
  }
  Shape longest() const {
    Shape runs(from.size());
    for (int axis = 0; axis < count(from); ++axis) {
      if (from[axis].is(0)) continue;
      const bool even = (to[axis] % from[axis]).is(0) || to[axis].is(1);
      runs[axis] = ceil_div(to[axis], from[axis]) + (even ? 0 : 1);
    }
    return runs;
  }
  std::pair<Coords, Expr> operator()(const Coords& cell, const Coords& offset) const {
    Coords other;
    for (int axis = 0; axis < count(from); ++axis)
      other.push_back(start(cell, axis) + offset[axis]);
    return {other, inside(offset, lengths(cell))};
  }
};

Pooling adaptive(const Tensor& x, const Shape& cells) {
  Pooling p(x, count(cells));
  for (const Index& size : cells) x.builder().require_le(0, size, "an output size is negative");
  const Overlay down{cells, p.image};
  const Overlay up{p.image, cells};
  p.positions = cells;
  p.reach = down.longest();
  p.member = down;
  p.overlap = up.longest();
  p.owner = up;
  p.divisor = [down](const Coords& cell) { return ir::product(down.lengths(cell)); };
  return p;
}

Expr itself(const Expr& x, const Coords& /*place*/) { return x; }

Tensor maxima(const Pooling& p) {
  return p.x.builder().map(p.sizes(), p.x.dtype(), [&](const Coords& at) {
    return p.reduce(at, fn::max, ir::lowest(p.x.dtype()), itself);
  });
}

/// PyTorch reports the first of equal maxima, but the last of several NaNs.
List maxima_with_indices(const Pooling& p) {
  const Tensor largest = maxima(p);
  const Tensor indices = p.x.builder().map(p.sizes(), DType::Int64, [&](const Coords& at) {
    const auto search = [&](const ir::Function& function, const Expr& none, const auto& matches) {
      return p.reduce(at, function, none, [&](const Expr& x, const Coords& place) {
        return where(matches(x), from_index(ir::flatten(place, p.image)), none);
      });
    };
    Expr first = search(fn::min, ir::highest(DType::Int32),
                        [&](const Expr& x) { return equal(x, largest.at(at)); });
    if (!is_float(p.x.dtype())) return first;
    const Expr nan = search(fn::max, ir::lowest(DType::Int32),
                            [](const Expr& x) { return call(fn::is_nan, {x}); });
    return where(nan >= 0, nan, first);
  });
  return {largest, indices};
}

Tensor averages(const Pooling& p) {
  return p.x.builder().map(p.sizes(), p.x.dtype(), [&](const Coords& at) {
    const Expr total = p.reduce(at, fn::add, constant(0, p.x.dtype()), itself);
    return total / from_index(p.divisor(last(at, count(p.image))), total->dtype);
  });
}

Tensor averages_backward(const Pooling& p, const Tensor& gradient) {
  require_sizes(gradient, p.sizes(), "the gradient");
  const DType dtype = gradient.dtype();
  return p.x.builder().map(p.x.sizes(), dtype, [&](const Coords& at) {
    return p.x.builder().sum(p.overlap, dtype, [&](const Coords& offset) {
      const auto [position, exists] = p.owner(last(at, count(p.image)), offset);
      const Expr share = gradient.at(Pooling::moved(at, position)) /
                         from_index(p.divisor(position), compute_type(dtype));
      return guard(exists, share, constant(0, dtype));
    });
  });
}

/// Zeros with the first argument written to the places in `image` that `indices` gives.
Tensor unpool(const Call& c, const Shape& image, const ir::Function* combine) {
  const Tensor values = c.self();
  const Tensor indices = positions_argument(c, "indices");
  require_rank(values, count(image) + 1, count(image) + 2, "the input");
  require_sizes(indices, values.sizes(), "the indices");
  const int leading = values.rank() - count(image);
  const Index area = ir::product(image);
  const auto write = [&](const Coords& at) {
    const auto [place, valid] = c.builder().checked_index(indices.at(at), area, false);
    return Write{joined(first(at, leading), {place}), values.at(at), valid};
  };
  const Tensor blank =
      zeros(c.builder(), joined(first(values.sizes(), leading), {area}), values.dtype());
  return reshape(c.builder().scatter(blank, values.sizes(), write, combine),
                 Pooling::moved(values.sizes(), image));
}

void define_gradients(Registry& r, int rank) {
  const auto of_maxima = [rank](const Call& c) {
    return unpool(c, Pooling(c.tensor("self"), rank).image, &fn::add);
  };
  r.def(fmt::format("max_pool{}d_with_indices_backward(grad_output, self, ~kernel_size, ~stride, "
                    "~padding, ~dilation, ~ceil_mode, indices)",
                    rank),
        of_maxima);
  r.def(fmt::format("adaptive_max_pool{}d_backward(grad_output, self, indices)", rank), of_maxima);
  r.def(fmt::format("avg_pool{}d_backward(grad_output, self, kernel_size, stride, padding, "
                    "ceil_mode, count_include_pad, divisor_override)",
                    rank),
        [rank](const Call& c) { return averages_backward(sliding(c, rank), c.self()); });
  r.def(fmt::format("_adaptive_avg_pool{}d_backward(grad_output, self)", rank), [rank](
                                                                                    const Call& c) {
    return averages_backward(adaptive(c.tensor("self"), Pooling(c.self(), rank).image), c.self());
  });
  r.def(fmt::format("max_unpool{}d(self, indices, output_size{})", rank,
                    rank == 3 ? ", ~stride, ~padding" : ""),
        [rank](const Call& c) {
          return unpool(c, rather_fixed(c.builder(), c.sizes("output_size", rank)), nullptr);
        });
}

}  // namespace

void define_pooling(Registry& r) {
  for (const int rank : {1, 2, 3}) {
    constexpr std::string_view kWindow = "self, kernel_size, stride=[], padding=0";
    r.def(fmt::format("max_pool{}d({}, dilation=1, ceil_mode=False)", rank, kWindow),
          [rank](const Call& c) { return maxima(sliding(c, rank)); });
    r.def(fmt::format("max_pool{}d_with_indices({}, dilation=1, ceil_mode=False)", rank, kWindow),
          [rank](const Call& c) { return maxima_with_indices(sliding(c, rank)); });
    r.def(fmt::format("avg_pool{}d({}, ceil_mode=False, count_include_pad=True{})", rank, kWindow,
                      rank > 1 ? ", divisor_override=None" : ""),
          [rank](const Call& c) { return averages(sliding(c, rank)); });
    const auto cells = [rank](const Call& c) {
      return adaptive(c.self(), rather_fixed(c.builder(), c.sizes("output_size", rank)));
    };
    const auto average = [cells](const Call& c) { return averages(cells(c)); };
    r.def(fmt::format("adaptive_avg_pool{}d(self, output_size)", rank), average);
    r.def(fmt::format("adaptive_max_pool{}d(self, output_size)", rank),
          [cells](const Call& c) { return maxima_with_indices(cells(c)); });
    if (rank == 1) continue;
    r.def(fmt::format("_adaptive_avg_pool{}d(self, output_size)", rank), average);
    define_gradients(r, rank);
  }
}

}  // namespace pumice::ops
