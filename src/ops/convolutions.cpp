// Convolutions of any rank, as matmuls over the channels and the window.
#include "builder/window.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The arguments of a call, for a batch of inputs.
struct Convolution {
  Tensor x;
  Tensor weight;
  int64_t groups;
  bool transposed;
  Window window;
  Shape positions;  ///< of the result

  Convolution(const Call& c, int rank, bool is_transposed)
      : x(c.tensor("input")),
        weight(c.tensor("weight")),
        groups(c.integer("groups")),
        transposed(is_transposed) {
    require_rank(weight, rank + 2, rank + 2, "the weight");
    require_rank(x, rank + 1, rank + 2, "the input");
    if (x.dtype() != weight.dtype())
      fail("the input is {} and the weight {}", x.dtype(), weight.dtype());
    if (groups < 1) fail("groups must be positive");
    x = at_least(x, rank + 2);
    window = {last(weight.sizes(), rank), c.sizes("stride", rank), Shape(rank),
              c.sizes("dilation", rank)};
    builder().require_equal(weight.size(0) % groups, 0,
                            "the channels left over by the groups and 0");
    builder().require_equal(x.size(1), ins() * groups, "the channels of input and weight");
    positions = transposed ? transposed_positions(c) : plain_positions(c);
  }

  Shape result_sizes() const { return joined({x.size(0), outs() * groups}, positions); }
  Tensor result() const { return groups > 1 && ins().is(1) ? depthwise() : implicit_gemm(); }

  /// The convolution that takes a gradient of the result to that of the input.
  Convolution adjoint(const Tensor& gradient) const {
    Convolution back = *this;
    back.x = gradient;
    back.transposed = !transposed;
    back.positions = image();
    return back;
  }

  Tensor weight_gradient(const Tensor& gradient) const {
    if (transposed) return adjoint(gradient).weight_gradient(x);
    const auto operands = [&](const Coords& at, const Coords& k) {
      const Coords position = last(k, rank());
      return std::pair(gradient.at(joined({k[0], at[0] * outs() + at[1]}, position)),
                       input_at(k[0], at[0] * ins() + at[2], position, last(at, rank())));
    };
    return reshape(builder().matmul(joined({groups, outs(), ins()}, window.kernel), x.dtype(),
                                    joined({x.size(0)}, positions), operands),
                   weight.sizes());
  }

 private:
  Builder& builder() const { return x.builder(); }
  /// The input and output channels in a group.
  Index ins() const { return transposed ? weight.size(0) / groups : weight.size(1); }
  Index outs() const { return transposed ? weight.size(1) : weight.size(0) / groups; }
  int rank() const { return window.rank(); }
  Shape image() const { return last(x.sizes(), rank()); }

  Shape plain_positions(const Call& c) {
    Shape after(rank());
    const auto* mode = std::get_if<std::string>(&c.item("padding"));
    if (mode == nullptr) {
      after = window.padding = c.sizes("padding", rank());
    } else if (*mode == "same") {
      for (int axis = 0; axis < rank(); ++axis) {
        const Index total = window.dilation[axis] * (window.kernel[axis] - 1);
        window.padding[axis] = total / 2;
        after[axis] = total - total / 2;
      }
    } else if (*mode != "valid") {
      fail("padding must be 'same' or 'valid', not '{}'", *mode);
    }
    return window.positions(builder(), image(), after);
  }

  Shape transposed_positions(const Call& c) {
    window.padding = c.sizes("padding", rank());
    window.validate(builder());
    Shape sizes = c.sizes("output_padding", rank());
    for (int axis = 0; axis < rank(); ++axis) {
      builder().require_le(0, sizes[axis], "the output padding is negative");
      builder().require_le(sizes[axis] + 1, max(window.stride[axis], window.dilation[axis]),
                           "the output padding must be smaller than the stride or the dilation");
      sizes[axis] = sizes[axis] + (image()[axis] - 1) * window.stride[axis] -
                    window.padding[axis] * 2 + window.dilation[axis] * (window.kernel[axis] - 1) +
                    1;
    }
    return sizes;
  }

  /// The input element that the tap `offset` brings to `position`, or zero.
  Expr input_at(const Index& n, const Index& channel, const Coords& position,
                const Coords& offset) const {
    const Coords ahead = window.source(position, offset);
    const auto [source, hit] = transposed ? window.covering(position, offset, image())
                                          : std::pair(ahead, inside(ahead, image()));
    return guard(hit, x.at(joined({n, channel}, source)), constant(0, x.dtype()));
  }

  Expr weight_at(const Index& group, const Index& out, const Index& in,
                 const Coords& offset) const {
    return weight.at(joined(
        transposed ? Coords{group * ins() + in, out} : Coords{group * outs() + out, in}, offset));
  }

  Tensor depthwise() const {
    return builder().map(result_sizes(), x.dtype(), [&](const Coords& at) {
      const Coords channel = ir::unflatten(at[1], Shape{groups, outs()});
      return builder().sum(window.kernel, x.dtype(), [&](const Coords& offset) {
        return input_at(at[0], channel[0], last(at, rank()), offset) *
               weight_at(channel[0], channel[1], 0, offset);
      });
    });
  }

  Tensor implicit_gemm() const {
    // With channels innermost, both operands load as vectors. The few channels of an image do
    // not fill one, and are better read a row at a time.
    const bool channels_last = ins().multiple_of(4);
    const Shape k_sizes =
        channels_last ? joined(window.kernel, {ins()}) : joined({ins()}, window.kernel);
    std::vector<int> order = axis_range(3, rank() + 3);
    order.insert(order.begin(), 0);
    order.insert(order.end(), {1, 2});
    const auto operands = [&](const Coords& at, const Coords& k) {
      const Index in = channels_last ? k.back() : k.front();
      const Coords offset = channels_last ? first(k, rank()) : last(k, rank());
      return std::pair(input_at(at[0], at[1] * ins() + in, last(at, rank()), offset),
                       weight_at(at[1], at[2], in, offset));
    };
    const Shape grouped = joined({x.size(0), groups, outs()}, positions);
    const Tensor y = builder().matmul(grouped, x.dtype(), k_sizes, operands, order);
    return reshape(builder().mark(y, ir::Layer::Convolution), result_sizes());
  }
};

Tensor convolve(const Call& c, int rank, bool transposed) {
  const Tensor sums = Convolution(c, rank, transposed).result();
  Tensor y = sums;
  if (c.has("bias")) {
    const Tensor bias = c.tensor("bias");
    require_sizes(bias, {y.size(1)}, "the bias");
    y = c.builder().map(y.sizes(), y.dtype(), [&](const Coords& at) {
      return sums.at(at) + cast(bias.at({at[1]}), compute_type(y.dtype()));
    });
  }
  return c.tensor("input").rank() == y.rank() ? y : select(y, 0, 0);
}

int rank_by_weight(const Call& c) {
  require_rank(c.tensor("weight"), 3, 5, "the weight");
  return c.tensor("weight").rank() - 2;
}

List convolution_backward(const Call& c) {
  const Convolution forward(c, rank_by_weight(c), c.flag("transposed"));
  const Tensor gradient = c.self();
  require_sizes(gradient, forward.result_sizes(), "the gradient");
  const std::vector<int64_t> wanted = c.integers("output_mask", 3);
  List results(3);
  if (wanted[0] != 0) results[0] = forward.adjoint(gradient).result();
  if (wanted[1] != 0) results[1] = forward.weight_gradient(gradient);
  if (wanted[2] != 0) {
    std::vector<int> axes = axis_range(0, gradient.rank());
    std::erase(axes, 1);
    results[2] = reduce(gradient, axes, false, gradient.dtype(),
                        [&](const Fiber& fiber) { return fiber.sum(gradient.dtype()); });
  }
  return results;
}

}  // namespace

void define_convolutions(Registry& r) {
  for (const int rank : {1, 2, 3}) {
    const auto plain = [rank](const Call& c) { return convolve(c, rank, false); };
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
        [rank](const Call& c) { return convolve(c, rank, true); });
  }
  constexpr std::string_view kHow =
      "stride, padding, dilation, transposed, ~output_padding, groups";
  const auto general = [](const Call& c) {
    return convolve(c, rank_by_weight(c), c.flag("transposed"));
  };
  r.def(fmt::format("convolution(input, weight, bias, {})", kHow), general);
  r.def(fmt::format("convolution_overrideable(input, weight, bias, {})", kHow), general);
  r.def(fmt::format("_convolution(input, weight, bias, {}, ~benchmark, ~deterministic, "
                    "~cudnn_enabled, ~allow_tf32)",
                    kHow),
        general);
  r.def(fmt::format(
            "convolution_backward(grad_output, input, weight, ~bias_sizes, {}, output_mask)", kHow),
        convolution_backward);
}

}  // namespace pumice::ops
