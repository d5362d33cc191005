#include "ops/families.h"
#include "ops/window.h"

namespace pumice::ops {
namespace {

struct Pooling {
  Tensor x;
  Window window;
  Shape image;
  Shape sizes;

  Pooling(const Call& c, int rank) : x(c.self()) {
    require_rank(x, rank + 1, rank + 2, "the input");
    const Shape kernel = c.sizes("kernel_size", rank);
    window = {kernel, c.sizes("stride").empty() ? kernel : c.sizes("stride", rank),
              c.sizes("padding", rank),
              c.has("dilation") ? c.sizes("dilation", rank) : Shape(rank, 1)};
    image = last(x.sizes(), rank);
    sizes = joined(first(x.sizes(), x.rank() - rank),
                   window.positions(c.builder(), image, window.padding, c.flag("ceil_mode")));
  }

  /// Folds over the window at `at`. `element` gets each element within the image, and its place.
  Expr fold(const Coords& at, const ir::Function& function, const Expr& initial,
            const std::function<Expr(const Expr&, const Coords&)>& element) const {
    return x.builder().fold(function, window.kernel, initial, [&](const Coords& offset) {
      const Coords source = window.source(last(at, window.rank()), offset);
      const Expr value = x.at(joined(first(at, x.rank() - window.rank()), source));
      return guard(inside(source, image), element(value, source), initial);
    });
  }
};

Expr itself(const Expr& x, const Coords& /*place*/) { return x; }

Tensor max_pool(const Pooling& p) {
  return p.x.builder().map(p.sizes, p.x.dtype(), [&](const Coords& at) {
    return p.fold(at, fn::max, ir::lowest(p.x.dtype()), itself);
  });
}

/// PyTorch reports the first of equal maxima, but the last of several NaNs.
Tensor max_pool_indices(const Pooling& p, const Tensor& maxima) {
  return p.x.builder().map(p.sizes, DType::Int64, [&](const Coords& at) {
    const auto search = [&](const ir::Function& function, const Expr& none, const auto& matches) {
      return p.fold(at, function, none, [&](const Expr& x, const Coords& place) {
        return where(matches(x), ir::from_index(ir::flatten(place, p.image)), none);
      });
    };
    const Expr first = search(fn::min, ir::highest(DType::Int32),
                              [&](const Expr& x) { return equal(x, maxima.at(at)); });
    if (!is_float(p.x.dtype())) return first;
    const Expr nan = search(fn::max, ir::lowest(DType::Int32),
                            [](const Expr& x) { return ir::call(fn::is_nan, {x}); });
    return where(nan >= 0, nan, first);
  });
}

Tensor average_pool(const Call& c, int rank) {
  const Pooling p(c, rank);
  const bool with_padding = c.flag("count_include_pad");
  return c.builder().map(p.sizes, p.x.dtype(), [&](const Coords& at) {
    const Coords start = p.window.source(last(at, rank), Coords(rank));
    Index divisor = 1;
    for (int axis = 0; axis < rank; ++axis) {
      const Index margin = with_padding ? p.window.padding[axis] : 0;
      divisor = divisor * (min(start[axis] + p.window.kernel[axis], p.image[axis] + margin) -
                           max(start[axis], -margin));
    }
    if (c.has("divisor_override")) divisor = c.size("divisor_override");
    const Expr total = p.fold(at, fn::add, ir::constant(0, p.x.dtype()), itself);
    return total / ir::from_index(divisor, total->dtype);
  });
}

Tensor adaptive_average_pool(const Call& c, int rank) {
  const Tensor x = c.self();
  require_rank(x, rank + 1, rank + 2, "the input");
  const int leading = x.rank() - rank;
  const Shape image = last(x.sizes(), rank);
  const Shape cells = c.sizes("output_size", rank);
  const Shape sizes = joined(first(x.sizes(), leading), cells);
  if (ir::product(cells).is(0))
    return full(c.builder(), sizes, x.dtype(), {c.builder(), ir::boolean(false)});
  return c.builder().map(sizes, x.dtype(), [&](const Coords& at) {
    Coords start;
    Shape length;
    Shape longest;
    for (int axis = 0; axis < rank; ++axis) {
      const Index& cell = at[leading + axis];
      const bool even = (image[axis] % cells[axis]).is(0);
      start.push_back(cell * image[axis] / cells[axis]);
      length.push_back(ceil_div((cell + 1) * image[axis], cells[axis]) - start.back());
      longest.push_back(ceil_div(image[axis], cells[axis]) + (even ? 0 : 1));
    }
    const Expr total = c.builder().sum(longest, x.dtype(), [&](const Coords& offset) {
      Coords source = at;
      for (int axis = 0; axis < rank; ++axis) source[leading + axis] = start[axis] + offset[axis];
      return guard(inside(offset, length), x.at(source), ir::constant(0, x.dtype()));
    });
    return total / ir::from_index(ir::product(length), total->dtype);
  });
}

}  // namespace

void define_pooling(Registry& r) {
  for (const int rank : {1, 2, 3}) {
    constexpr std::string_view kWindow = "self, kernel_size, stride=[], padding=0";
    r.def(fmt::format("max_pool{}d({}, dilation=1, ceil_mode=False)", rank, kWindow),
          [rank](const Call& c) { return max_pool({c, rank}); });
    r.def(fmt::format("max_pool{}d_with_indices({}, dilation=1, ceil_mode=False)", rank, kWindow),
          [rank](const Call& c) {
            const Pooling pooling(c, rank);
            const Tensor maxima = max_pool(pooling);
            return List{maxima, max_pool_indices(pooling, maxima)};
          });
    r.def(fmt::format("avg_pool{}d({}, ceil_mode=False, count_include_pad=True{})", rank, kWindow,
                      rank > 1 ? ", divisor_override=None" : ""),
          [rank](const Call& c) { return average_pool(c, rank); });
    const auto adaptive = [rank](const Call& c) { return adaptive_average_pool(c, rank); };
    r.def(fmt::format("adaptive_avg_pool{}d(self, output_size)", rank), adaptive);
    if (rank > 1) r.def(fmt::format("_adaptive_avg_pool{}d(self, output_size)", rank), adaptive);
  }
}

}  // namespace pumice::ops
