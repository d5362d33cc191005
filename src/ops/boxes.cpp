// torchvision's operators on boxes, which are x1, y1, x2 and y2.
#include <cfloat>
#include <cmath>

#include "builder/formulas.h"
#include "builder/reduction.h"
#include "builder/taps.h"
#include "ops/families.h"
#include "ops/sizes.h"

namespace pumice::ops {
namespace {

Expr ratio(const Expr& a, const Expr& b) { return call(libm::div, {a, b}); }

Tensor nms(const Call& c) {
  constexpr int kWordBits = 32;
  Builder& builder = c.builder();
  const Tensor given = c.tensor("dets");
  require_rank(given, 2, 2, "the boxes");
  const Index n = given.size(0);
  require_sizes(given, {n, 4}, "the boxes");
  require_sizes(c.tensor("scores"), {n}, "the scores");
  if (!is_float(given.dtype())) fail("the boxes must hold floats, not {}", given.dtype());
  double threshold = c.real("iou_threshold");
  if (n.is(0)) return zeros(builder, {0}, DType::Int64);
  const Tensor order = sorted_positions(c.tensor("scores"), 0, true);
  const Tensor boxes =
      take_along(given.view({n, 4}, std::identity{}), 0, expand(unsqueeze(order, 1), {n, 4}));
  builder.graph()[boxes.storage_value()].pinned = true;
  // The CPU compares a float with a double.
  if (const auto near = static_cast<float>(threshold); given.dtype() != DType::Float64)
    threshold = near > threshold ? std::nextafter(near, -FLT_MAX) : near;
  const auto overlaps = [&](const Index& a, const Index& b) {
    const auto area = [](const std::function<Expr(int)>& side) { return side(0) * side(1); };
    const auto area_of = [&](const Index& i) {
      return area([&](int axis) { return boxes.at({i, axis + 2}) - boxes.at({i, axis}); });
    };
    const Expr shared = area([&](int axis) {
      return maximum(minimum(boxes.at({a, axis + 2}), boxes.at({b, axis + 2})) -
                         maximum(boxes.at({a, axis}), boxes.at({b, axis})),
                     0);
    });
    return ratio(shared, area_of(a) - -area_of(b) - shared) > threshold;
  };
  const Index words = ceil_div(n, kWordBits);
  const Tensor conflicts = builder.map({words, n}, DType::Int32, [&](const Coords& at) {
    return builder.reduce(
        fn::bit_or, {kWordBits}, constant(0, DType::Int32), [&](const Coords& bit) {
          const Index earlier = at[0] * kWordBits + bit[0];
          const Expr beats = ir::less(earlier, at[1]) & overlaps(min(earlier, n - 1), at[1]);
          return where(beats, call(fn::bit_at, {from_index(bit[0])}), constant(0, DType::Int32));
        });
  });
  const Index word = builder.graph().new_var(words);
  const Tensor kept =
      builder.add({.primitive = ir::Suppression{conflicts.at({word, axes_of(Shape{n})[0]}), word},
                   .dtype = DType::Int32,
                   .sizes = {n}});
  return apply_builtin("aten.masked_select.default",
                       {convert(order, DType::Int64), convert(kept, DType::Bool)});
}

/// Regions of interest, each a row with the number of an image and a box, cut into bins.
class Regions {
 public:
  Regions(const Call& c, Shape images)
      : builder_(c.builder()),
        rows_(c.tensor("rois")),
        images_(std::move(images)),
        bins_{c.size("pooled_height"), c.size("pooled_width")},
        scale_(scalar(c, "spatial_scale", rows_.dtype())) {
    if (count(images_) != 4) fail("the input must have rank 4, not {}", images_.size());
    require_rank(rows_, 2, 2, "rois");
    require_sizes(rows_, {rows_.size(0), 5}, "rois");
    if (!is_float(rows_.dtype()) || rows_.dtype() != c.self().dtype())
      fail("the input and rois must have one float type, not {} and {}", c.self().dtype(),
           rows_.dtype());
  }

  Shape result_sizes() const { return joined({rows_.size(0), images_[1]}, bins_); }
  const Index& pixels(int axis) const { return images_[2 + axis]; }
  Expr bins(int axis) const { return from_index(bins_[axis], scale_->dtype); }
  /// In pixels. Axis 0 goes down, and `end` is 0 or 1.
  Expr edge(const Index& region, int axis, int end) const {
    return rows_.at({region, 2 - axis + 2 * end}) * scale_;
  }
  CheckedIndex image(const Index& region) const {
    return builder_.checked_index(cast(rows_.at({region, 0}), DType::Int32), images_[0], false);
  }

  /// The largest of a count for each region and axis. The call waits for the GPU.
  Index most(const std::function<Expr(const Index&, int)>& size) const {
    constexpr int64_t kMostPixels = 1 << 15;
    const Reduction over(builder_, {rows_.size(0)}, {0}, false);
    return read_integer(
        over.finish(DType::Int32, over.reduce(fn::max, constant(1, DType::Int32),
                                              [&](const Coords& at) {
                                                return maximum(
                                                    cast(maximum(size(at[0], 0), size(at[0], 1)),
                                                         DType::Int32),
                                                    1);
                                              })),
        {1, kMostPixels});
  }

 private:
  Builder& builder_;
  Tensor rows_;
  Shape images_;
  Shape bins_;
  Expr scale_;
};

Shape images_of_gradient(const Call& c) {
  return {c.size("batch_size"), c.size("channels"), c.size("height"), c.size("width")};
}

/// Each bin of roi_align is the mean of a grid of bilinear samples.
class Samples {
 public:
  Samples(const Call& c, const Shape& images)
      : regions(c, images), aligned_(c.flag("aligned")), ratio_(c.integer("sampling_ratio")) {
    side = ratio_ > 0
               ? ratio_
               : regions.most([&](const Index& region, int axis) { return in_bin(region, axis); });
  }

  /// `at` is in the result, and `sample` in its grid.
  std::vector<Taps> taps(const Coords& at, const Coords& sample) const {
    std::vector<Taps> both;
    for (const int axis : {0, 1}) {
      const Expr bin = ratio(extent(at[0], axis), regions.bins(axis));
      const Expr size = from_index(regions.pixels(axis), bin->dtype);
      const Expr own = from_index(sample[axis], bin->dtype);
      const Expr pixel = edge(at[0], axis, 0) + from_index(at[2 + axis], bin->dtype) * bin +
                         (own + 0.5) * bin / in_bin(at[0], axis);
      both.push_back(linear_taps(minimum(maximum(pixel, 0), size - 1), regions.pixels(axis)));
      for (Tap& tap : both.back())
        tap.exists = tap.exists & (pixel >= -1) & (pixel <= size) & (own < in_bin(at[0], axis));
    }
    return both;
  }
  Expr count_in(const Index& region) const {
    return maximum(in_bin(region, 0) * in_bin(region, 1), 1);
  }

  Regions regions;
  Index side;  ///< of the largest grid

 private:
  Expr edge(const Index& region, int axis, int end) const {
    return regions.edge(region, axis, end) - (aligned_ ? 0.5 : 0);
  }
  Expr extent(const Index& region, int axis) const {
    const Expr exact = edge(region, axis, 1) - edge(region, axis, 0);
    return aligned_ ? exact : maximum(exact, 1);
  }
  Expr in_bin(const Index& region, int axis) const {
    const Expr bins = regions.bins(axis);
    return ratio_ > 0 ? number_like(static_cast<double>(ratio_), bins)
                      : call(fn::ceil, {ratio(extent(region, axis), bins)});
  }

  bool aligned_;
  int64_t ratio_;
};

Tensor roi_align(const Call& c) {
  const Tensor x = c.self();
  const Samples samples(c, x.sizes());
  return c.builder().map(samples.regions.result_sizes(), x.dtype(), [&](const Coords& at) {
    const auto [image, valid] = samples.regions.image(at[0]);
    return c.builder().sum({samples.side, samples.side}, x.dtype(), [&](const Coords& sample) {
      return interpolate(x, {image, at[1]}, samples.taps(at, sample), valid);
    }) / samples.count_in(at[0]);
  });
}

Tensor roi_align_backward(const Call& c) {
  const Tensor gradient = c.self();
  const Shape images = images_of_gradient(c);
  const Samples samples(c, images);
  require_sizes(gradient, samples.regions.result_sizes(), "the gradient");
  const auto write = [&](const Coords& at) {
    const auto [image, valid] = samples.regions.image(at[0]);
    const std::vector<Taps> taps = samples.taps(at, {at[4], at[5]});
    const Tap row = tap_at(taps[0], at[6], images[2]);
    const Tap column = tap_at(taps[1], at[7], images[3]);
    return Write{{image, at[1], row.position, column.position},
                 gradient.at(first(at, 4)) * row.weight * column.weight / samples.count_in(at[0]),
                 valid & row.exists & column.exists};
  };
  return c.builder().scatter(zeros(c.builder(), images, gradient.dtype()),
                             joined(gradient.sizes(), {samples.side, samples.side, 2, 2}), write,
                             &fn::add);
}

List roi_pool(const Call& c) {
  Builder& builder = c.builder();
  const Tensor x = c.self();
  const Regions regions(c, x.sizes());
  const auto edge = [&](const Index& region, int axis, int end) {
    const Expr exact = regions.edge(region, axis, end);
    const Expr whole = call(fn::trunc, {exact});
    return whole + call(fn::trunc, {(exact - whole) * 2});  // Halves go away from zero.
  };
  const auto bin = [&](const Index& region, int axis) {
    return ratio(maximum(edge(region, axis, 1) - edge(region, axis, 0) + 1, 1), regions.bins(axis));
  };
  const Index side = regions.most([&](const Index& region, int axis) {
    return minimum(bin(region, axis) + 3,
                   from_index(regions.pixels(axis), compute_type(x.dtype())));
  });
  const Expr lowest = constant(x.dtype() == DType::Float64 ? -DBL_MAX : -FLT_MAX, x.dtype());
  // Merges the pixels of a bin, each with its row-major position.
  const auto over_bin = [&](const Coords& at, const ir::Function& function, const Expr& initial,
                            const std::function<Expr(const Expr&, const Expr&)>& element) {
    return builder.reduce(function, {side, side}, initial, [&](const Coords& step) {
      auto [image, inside] = regions.image(at[0]);
      Coords place{image, at[1]};
      for (const int axis : {0, 1}) {
        const auto border = [&](const ir::Function& rounding, int next) {
          return call(rounding,
                      {from_index(at[2 + axis] + next, lowest->dtype) * bin(at[0], axis)}) +
                 edge(at[0], axis, 0);
        };
        const Expr pixel = maximum(border(fn::floor, 0), 0) + from_index(step[axis], lowest->dtype);
        inside = inside & (pixel < minimum(border(fn::ceil, 1),
                                           from_index(regions.pixels(axis), lowest->dtype)));
        place.push_back(ir::to_index(pixel, regions.pixels(axis)));
      }
      return guard(inside, element(x.at(place), from_index(place[2] * x.size(3) + place[3])),
                   initial);
    });
  };
  const Tensor largest = builder.map(regions.result_sizes(), lowest->dtype, [&](const Coords& at) {
    return over_bin(at, fn::max, ir::lowest(x.dtype()), [&](const Expr& value, const Expr&) {
      return where(value > lowest, value, lowest);
    });
  });
  const Expr none = ir::highest(DType::Int32);
  const Tensor positions = builder.map(largest.sizes(), DType::Int32, [&](const Coords& at) {
    const Expr found = over_bin(at, fn::min, none, [&](const Expr& value, const Expr& position) {
      return where(equal(value, largest.at(at)) & (value > lowest), position, none);
    });
    return where(equal(found, none), number_like(-1, none), found);
  });
  return {elementwise(
              {largest}, x.dtype(), x.dtype(),
              [&](const Exprs& v) { return where(v[0] < lowest, number_like(0, lowest), v[0]); }),
          positions};
}

Tensor roi_pool_backward(const Call& c) {
  const Tensor gradient = c.self();
  const Tensor positions = c.tensor("argmax");
  const Shape images = images_of_gradient(c);
  const Regions regions(c, images);
  require_sizes(gradient, regions.result_sizes(), "the gradient");
  require_sizes(positions, gradient.sizes(), "argmax");
  const auto write = [&](const Coords& at) {
    const auto [image, valid] = regions.image(at[0]);
    const Index pixel = ir::to_index(positions.at(at), images[2] * images[3]);
    return Write{joined({image, at[1]}, ir::unflatten(pixel, last(images, 2))), gradient.at(at),
                 valid & (positions.at(at) >= 0)};
  };
  return c.builder().scatter(zeros(c.builder(), images, gradient.dtype()), gradient.sizes(), write,
                             &fn::add);
}

}  // namespace

void define_boxes(Registry& r) {
  constexpr std::string_view kBins = "spatial_scale, pooled_height, pooled_width";
  constexpr std::string_view kImages = "batch_size, channels, height, width";
  r.def(":torchvision.nms.default(dets, scores, iou_threshold)", nms);
  r.def(fmt::format(":torchvision.roi_align.default(input, rois, {}, sampling_ratio, aligned)",
                    kBins),
        roi_align);
  r.def(fmt::format(
            ":torchvision._roi_align_backward.default(grad, rois, {}, {}, sampling_ratio, aligned)",
            kBins, kImages),
        roi_align_backward);
  r.def(fmt::format(":torchvision.roi_pool.default(input, rois, {})", kBins), roi_pool);
  r.def(fmt::format(":torchvision._roi_pool_backward.default(grad, rois, argmax, {}, {})", kBins,
                    kImages),
        roi_pool_backward);
}

}  // namespace pumice::ops
