// torchvision's deformable convolution: a matmul over patches that are sampled at shifted places.
#include "builder/reduction.h"
#include "builder/taps.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// An element of the patches is at an image, a row and a column of the result, a tap and a channel.
class Deformable {
 public:
  explicit Deformable(const Call& c)
      : builder_(c.builder()),
        x_(c.tensor("input")),
        weight_(c.tensor("weight")),
        offsets_(c.tensor("offset")),
        mask_(c.tensor("mask")),
        bias_(c.tensor("bias")),
        groups_(c.integer("groups")),
        offset_groups_(c.integer("offset_groups")),
        masks_(c.flag("use_mask")) {
    require_rank(x_, 4, 4, "the input");
    require_rank(weight_, 4, 4, "the weight");
    if (!is_float(x_.dtype()) || weight_.dtype() != x_.dtype() || offsets_.dtype() != x_.dtype())
      fail("the input, the weight and the offsets must have one float type");
    if (groups_ < 1 || offset_groups_ < 1) fail("the numbers of groups must be positive");
    builder_.prefer_fixed(x_.size(1));
    builder_.require_equal(x_.size(1), weight_.size(1) * groups_,
                           "the channels of the input and the weight");
    builder_.require_equal(weight_.size(0) % groups_ + x_.size(1) % offset_groups_, 0,
                           "what the groups leave of the channels, and 0");
    for (const char* axis : {"h", "w"}) {
      const auto [stride, padding, dilation] = steps_.emplace_back(std::array{
          c.integer(fmt::format("stride_{}", axis)), c.integer(fmt::format("pad_{}", axis)),
          c.integer(fmt::format("dilation_{}", axis))});
      if (stride < 1 || dilation < 1 || padding < 0)
        fail("strides and dilations must be positive, and padding not negative");
      const int place = 2 + count(grid_);
      grid_.push_back(
          (x_.size(place) + 2 * padding - (weight_.size(place) - 1) * dilation - 1) / stride + 1);
    }
    require_sizes(offsets_, joined({x_.size(0), taps() * offset_groups_ * 2}, grid_),
                  "the offsets");
    if (masks_)
      require_sizes(mask_, joined({x_.size(0), taps() * offset_groups_}, grid_), "the mask");
    require_sizes(bias_, {weight_.size(0)}, "the bias");
  }

  Tensor forward() const {
    const Tensor sampled = patches();
    const Tensor sums = builder_.matmul(
        {x_.size(0), groups_, filters(), grid_[0], grid_[1]}, x_.dtype(), {taps(), weight_.size(1)},
        [&](const Coords& at, const Coords& k) {
          return std::pair(sampled.at({at[0], at[3], at[4], k[0], at[1] * weight_.size(1) + k[1]}),
                           weight(at[1], at[2], k[1], k[0]));
        });
    const Tensor images = reshape(sums, result_sizes());
    return builder_.map(images.sizes(), x_.dtype(), [&](const Coords& at) {
      return images.at(at) + cast(bias_.at({at[1]}), compute_type(x_.dtype()));
    });
  }

  List backward(const Tensor& gradient) const {
    require_sizes(gradient, result_sizes(), "the gradient");
    const auto given = [&](const Coords& pixel, const Index& group, const Index& filter) {
      return gradient.at({pixel[0], group * filters() + filter, pixel[1], pixel[2]});
    };
    const Shape pixels = first(patch_sizes(), 3);
    const Tensor of_patches = reshape(
        builder_.matmul(joined(pixels, {taps(), groups_, weight_.size(1)}), x_.dtype(), {filters()},
                        [&](const Coords& at, const Coords& k) {
                          return std::pair(given(at, at[4], k[0]),
                                           weight(at[4], k[0], at[5], at[3]));
                        }),
        patch_sizes());
    const Tensor sampled = patches();
    const Tensor of_weight = builder_.matmul(
        {groups_, filters(), weight_.size(1), taps()}, x_.dtype(), pixels,
        [&](const Coords& at, const Coords& k) {
          return std::pair(given(k, at[0], at[1]),
                           sampled.at(joined(k, {at[3], at[0] * weight_.size(1) + at[2]})));
        });
    const Reduction over(builder_, gradient.sizes(), {0, 2, 3}, false);
    return {of_input(of_patches), reshape(of_weight, weight_.sizes()), of_offsets(of_patches),
            of_mask(of_patches),
            over.finish(bias_.dtype(), over.sum(x_.dtype(), elements_of(gradient)))};
  }

 private:
  Index taps() const { return weight_.size(2) * weight_.size(3); }
  Index filters() const { return weight_.size(0) / groups_; }
  Index moved_together() const { return x_.size(1) / offset_groups_; }
  Shape result_sizes() const { return joined({x_.size(0), weight_.size(0)}, grid_); }
  Shape patch_sizes() const { return {x_.size(0), grid_[0], grid_[1], taps(), x_.size(1)}; }
  Expr weight(const Index& group, const Index& filter, const Index& channel,
              const Index& tap) const {
    return weight_.at(
        {group * filters() + filter, channel, tap / weight_.size(3), tap % weight_.size(3)});
  }

  // `at` is in the patches.
  Index shift_of(const Coords& at) const { return at[4] / moved_together() * taps() + at[3]; }
  Expr factor(const Coords& at) const {
    return masks_ ? cast(mask_.at({at[0], shift_of(at), at[1], at[2]}), compute_type(x_.dtype()))
                  : constant(1, x_.dtype());
  }
  std::vector<Taps> neighbours(const Coords& at) const {
    const Coords tap = ir::unflatten(at[3], last(weight_.sizes(), 2));
    std::vector<Taps> both;
    for (const int axis : {0, 1}) {
      const auto [stride, padding, dilation] = steps_[axis];
      const Expr shift = offsets_.at({at[0], shift_of(at) * 2 + axis, at[1], at[2]});
      both.push_back(linear_taps(
          from_index(at[1 + axis] * stride - padding + tap[axis] * dilation, shift->dtype) + shift,
          x_.size(2 + axis)));
    }
    return both;
  }

  Tensor patches() const {
    return builder_.map(patch_sizes(), x_.dtype(), [&](const Coords& at) {
      return interpolate(x_, {at[0], at[4]}, neighbours(at)) * factor(at);
    });
  }

  Tensor of_input(const Tensor& of_patches) const {
    const auto write = [&](const Coords& point) {
      const Coords at = first(point, 5);
      const Tap row = tap_at(neighbours(at)[0], point[5], x_.size(2));
      const Tap column = tap_at(neighbours(at)[1], point[6], x_.size(3));
      return Write{{at[0], at[4], row.position, column.position},
                   of_patches.at(at) * factor(at) * row.weight * column.weight,
                   row.exists & column.exists};
    };
    return builder_.scatter(zeros(builder_, x_.sizes(), x_.dtype()), joined(patch_sizes(), {2, 2}),
                            write, &fn::add);
  }

  /// For an element of the mask, the sum over the patches that it counts in.
  Expr over_channels(const Tensor& of_patches, const Coords& at, const ElementAt& term) const {
    return builder_.sum({moved_together()}, x_.dtype(), [&](const Coords& k) {
      const Coords patch{at[0], at[2], at[3], at[1] % taps(),
                         at[1] / taps() * moved_together() + k[0]};
      return of_patches.at(patch) * term(patch);
    });
  }

  Tensor of_offsets(const Tensor& of_patches) const {
    return builder_.map(offsets_.sizes(), x_.dtype(), [&](const Coords& at) {
      return over_channels(of_patches, replaced(at, 1, at[1] / 2), [&](const Coords& patch) {
        const auto slope = [&](int axis) {
          return interpolate_slope(x_, {patch[0], patch[4]}, neighbours(patch), axis);
        };
        return where(ir::less(at[1] % 2, 1), slope(0), slope(1)) * factor(patch);
      });
    });
  }

  Tensor of_mask(const Tensor& of_patches) const {
    if (!masks_) return zeros(builder_, mask_.sizes(), mask_.dtype());
    return builder_.map(mask_.sizes(), mask_.dtype(), [&](const Coords& at) {
      return over_channels(of_patches, at, [&](const Coords& patch) {
        return interpolate(x_, {patch[0], patch[4]}, neighbours(patch));
      });
    });
  }

  Builder& builder_;
  Tensor x_;
  Tensor weight_;
  Tensor offsets_;
  Tensor mask_;
  Tensor bias_;
  int64_t groups_;
  int64_t offset_groups_;
  bool masks_;
  std::vector<std::array<int64_t, 3>> steps_;  ///< by axis: stride, padding and dilation
  Shape grid_;                                 ///< of the result
};

}  // namespace

void define_deformable(Registry& r) {
  constexpr std::string_view kParameters =
      "input, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w, dilation_h, "
      "dilation_w, groups, offset_groups, use_mask";
  r.def(fmt::format(":torchvision.deform_conv2d.default({})", kParameters),
        [](const Call& c) { return Deformable(c).forward(); });
  r.def(fmt::format(":torchvision._deform_conv2d_backward.default(grad, {})", kParameters),
        [](const Call& c) { return Deformable(c).backward(c.self()); });
}

}  // namespace pumice::ops
