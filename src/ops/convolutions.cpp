// Convolutions of any rank, as contractions over the channels and the window.
#include "ops/families.h"
#include "ops/window.h"

namespace pumice::ops {
namespace {

class Convolution {
 public:
  Convolution(const Call& c, int rank, bool transposed)
      : builder_(c.builder()),
        x_(c.tensor("input")),
        weight_(c.tensor("weight")),
        groups_(c.integer("groups")),
        transposed_(transposed),
        batched_(x_.rank() == rank + 2) {
    require_rank(weight_, rank + 2, rank + 2, "the weight");
    require_rank(x_, rank + 1, rank + 2, "the input");
    if (x_.dtype() != weight_.dtype())
      fail("the input is {} and the weight {}", x_.dtype(), weight_.dtype());
    if (groups_ < 1) fail("groups must be positive");
    if (!batched_) x_ = unsqueeze(x_, 0);
    window_ = {last(weight_.sizes(), rank), c.sizes("stride", rank), Shape(rank),
               c.sizes("dilation", rank)};
    builder_.require_equal(weight_.size(0) % groups_, 0,
                           "the channels left over by the groups and 0");
    ins_ = transposed ? weight_.size(0) / groups_ : weight_.size(1);
    outs_ = transposed ? weight_.size(1) : weight_.size(0) / groups_;
    builder_.require_equal(x_.size(1), ins_ * groups_, "the channels of input and weight");
    positions_ = transposed ? transposed_positions(c) : positions(c);
    if (c.has("bias")) bias_ = c.tensor("bias");
  }

  Tensor build() const {
    Tensor y = groups_ > 1 && ins_.is(1) ? depthwise() : implicit_product();
    if (bias_) {
      require_sizes(*bias_, {y.size(1)}, "the bias");
      y = builder_.map(y.sizes(), y.dtype(), [&](const Coords& at) {
        return y.at(at) + ir::cast(bias_->at({at[1]}), compute_type(y.dtype()));
      });
    }
    return batched_ ? y : select(y, 0, 0);
  }

 private:
  int rank() const { return window_.rank(); }
  Shape image() const { return last(x_.sizes(), rank()); }

  Shape positions(const Call& c) {
    Shape after(rank());
    const auto* mode = std::get_if<std::string>(&c.item("padding"));
    if (mode == nullptr) {
      after = window_.padding = c.sizes("padding", rank());
    } else if (*mode == "same") {
      for (int axis = 0; axis < rank(); ++axis) {
        const Index total = window_.dilation[axis] * (window_.kernel[axis] - 1);
        window_.padding[axis] = total / 2;
        after[axis] = total - total / 2;
      }
    } else if (*mode != "valid") {
      fail("padding must be 'same' or 'valid', not '{}'", *mode);
    }
    return window_.positions(builder_, image(), after);
  }

  Shape transposed_positions(const Call& c) {
    window_.padding = c.sizes("padding", rank());
    window_.validate(builder_);
    Shape sizes = c.sizes("output_padding", rank());
    for (int axis = 0; axis < rank(); ++axis) {
      sizes[axis] = sizes[axis] + (image()[axis] - 1) * window_.stride[axis] -
                    window_.padding[axis] * 2 +
                    window_.dilation[axis] * (window_.kernel[axis] - 1) + 1;
    }
    return sizes;
  }

  /// The input element that the tap `offset` brings to `position`, or zero.
  Expr input_at(const Index& n, const Index& channel, const Coords& position,
                const Coords& offset) const {
    Coords source = window_.source(position, offset);
    Expr hit = ir::boolean(true);
    for (int axis = 0; transposed_ && axis < rank(); ++axis) {
      const Index steps =
          position[axis] + window_.padding[axis] - offset[axis] * window_.dilation[axis];
      source[axis] = steps / window_.stride[axis];
      hit = hit & ir::less(steps % window_.stride[axis], 1);
    }
    return guard(hit & inside(source, image()), x_.at(joined({n, channel}, source)),
                 ir::constant(0, x_.dtype()));
  }

  Expr weight_at(const Index& group, const Index& out, const Index& in,
                 const Coords& offset) const {
    return weight_.at(joined(
        transposed_ ? Coords{group * ins_ + in, out} : Coords{group * outs_ + out, in}, offset));
  }

  Shape result_sizes() const { return joined({x_.size(0), outs_ * groups_}, positions_); }

  Tensor depthwise() const {
    return builder_.map(result_sizes(), x_.dtype(), [&](const Coords& at) {
      const Coords channel = ir::unflatten(at[1], Shape{groups_, outs_});
      return builder_.sum(window_.kernel, x_.dtype(), [&](const Coords& offset) {
        return input_at(at[0], channel[0], last(at, rank()), offset) *
               weight_at(channel[0], channel[1], 0, offset);
      });
    });
  }

  Tensor implicit_product() const {
    // With channels innermost, both operands load as vectors. The few channels of an image do
    // not fill one, and are better read a row at a time.
    const bool channels_last = ins_.multiple_of(4);
    const Shape depth =
        channels_last ? joined(window_.kernel, {ins_}) : joined({ins_}, window_.kernel);
    std::vector<int> order = axis_range(3, rank() + 3);
    order.insert(order.begin(), 0);
    order.insert(order.end(), {1, 2});
    const auto factors = [&](const Coords& at, const Coords& k) {
      const Index in = channels_last ? k.back() : k.front();
      const Coords offset = channels_last ? first(k, rank()) : last(k, rank());
      return std::pair(input_at(at[0], at[1] * ins_ + in, last(at, rank()), offset),
                       weight_at(at[1], at[2], in, offset));
    };
    const Shape grouped = joined({x_.size(0), groups_, outs_}, positions_);
    return reshape(builder_.contract(grouped, x_.dtype(), depth, factors, order), result_sizes());
  }

  Builder& builder_;
  Tensor x_;
  Tensor weight_;
  std::optional<Tensor> bias_;
  int64_t groups_;
  bool transposed_;
  bool batched_;
  Window window_;
  Index ins_;   ///< input channels in a group
  Index outs_;  ///< output channels in a group
  Shape positions_;
};

}  // namespace

void define_convolutions(Registry& r) {
  for (const int rank : {1, 2, 3}) {
    const auto plain = [rank](const Call& c) { return Convolution(c, rank, false).build(); };
    r.def(fmt::format(
              "conv{}d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)", rank),
          plain);
    r.def(fmt::format("conv{}d.padding(input, weight, bias=None, stride=1, padding='valid', "
                      "dilation=1, groups=1)",
                      rank),
          plain);
    r.def(
        fmt::format(
            "conv_transpose{}d.{}(input, weight, bias=None, stride=1, padding=0, output_padding=0, "
            "groups=1, dilation=1)",
            rank, rank == 1 ? "default" : "input"),
        [rank](const Call& c) { return Convolution(c, rank, true).build(); });
  }
  r.def(
      "convolution(input, weight, bias, stride, padding, dilation, transposed, ~output_padding, "
      "groups)",
      [](const Call& c) {
        require_rank(c.tensor("weight"), 3, 5, "the weight");
        return Convolution(c, c.tensor("weight").rank() - 2, c.flag("transposed")).build();
      });
}

}  // namespace pumice::ops
