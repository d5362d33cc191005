// Convolutions of any rank, as matmuls over the channels and the window.
#include <algorithm>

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
  Tensor result() const {
    if (transposed && is_thin()) return overlaid_patches();
    const auto is_plain = [&](int axis) {
      return window.dilation[axis].is(1) && window.stride[axis].is_constant();
    };
    const bool by_phase = transposed && !ir::product(window.stride).is(1) &&
                          std::ranges::all_of(axis_range(0, rank()), is_plain);
    const Taps taps = by_phase ? taps_by_phase() : all_taps();
    const Tensor y = groups > 1 && ins().is(1) ? depthwise(taps) : implicit_gemm(taps);
    return cropped(reshape(y, joined({x.size(0), outs() * groups}, taps.covered)));
  }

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
    const auto both = [&](const Coords& at, const Coords& k) {
      const Coords position = last(k, rank());
      const auto [source, hit] = source_of(position, last(at, rank()));
      return std::pair(
          gradient.at(joined({k[0], at[0] * outs() + at[1]}, position)),
          guard(hit, x.at(joined({k[0], at[0] * ins() + at[2]}, source)), constant(0, x.dtype())));
    };
    // With its input channels innermost, it reads an input that has them so as vectors.
    std::vector<int> order = axis_range(0, rank() + 3);
    std::rotate(order.begin() + 2, order.begin() + 3, order.end());
    const Tensor sums = builder().matmul(joined({groups, outs(), ins()}, window.kernel), x.dtype(),
                                         joined({x.size(0)}, positions), both,
                                         ins().multiple_of(8) ? order : std::vector<int>{});
    builder().graph()[sums.storage_value()].pinned =
        ins().multiple_of(8) && !ir::product(window.kernel).is(1);
    return reshape(sums, weight.sizes());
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

  /// Where the input element lies that the tap `offset` brings to `position`, and whether it
  /// exists.
  std::pair<Coords, Expr> source_of(const Coords& position, const Coords& offset) const {
    if (transposed) return window.covering(position, offset, image());
    const Coords ahead = window.source(position, offset);
    return {ahead, inside(ahead, image())};
  }

  Expr weight_at(const Index& group, const Index& out, const Index& in,
                 const Coords& offset) const {
    return weight.at(joined(
        transposed ? Coords{group * ins() + in, out} : Coords{group * outs() + out, in}, offset));
  }

  /// Which taps each position of the result has.
  struct Taps {
    Shape places;   ///< the axes that stand for the positions
    Shape covered;  ///< the positions that those add up to, which may be a few too many
    Shape sizes;
    struct One {
      Coords source;
      Coords offset;  ///< within the kernel
      Expr has_input;
      Expr has_weight;
    };
    std::function<One(const Coords& place, const Coords& tap)> at;
  };

  Taps all_taps() const {
    return {positions, positions, window.kernel,
            [this](const Coords& position, const Coords& offset) {
              const auto [source, hit] = source_of(position, offset);
              return Taps::One{source, offset, hit, ir::boolean(true)};
            }};
  }

  /// With a stride, a transposed convolution brings only every so many taps to a position. Those
  /// positions that have the same remainder have the same taps.
  Taps taps_by_phase() const {
    Taps taps;
    for (int axis = 0; axis < rank(); ++axis) {
      const Index& stride = window.stride[axis];
      taps.places = joined(taps.places, {ceil_div(positions[axis], stride), stride});
      taps.covered.push_back(ceil_div(positions[axis], stride) * stride);
      taps.sizes.push_back(ceil_div(window.kernel[axis], stride));
    }
    taps.at = [this](const Coords& place, const Coords& tap) {
      Taps::One one;
      for (int axis = 0; axis < rank(); ++axis) {
        const Index& stride = window.stride[axis];
        const Index phase = place[2L * axis + 1] + window.padding[axis];
        one.source.push_back(place[2L * axis] + phase / stride - tap[axis]);
        one.offset.push_back(phase % stride + tap[axis] * stride);
      }
      one.has_weight = inside(one.offset, window.kernel);
      one.has_input = one.has_weight & inside(one.source, image());
      return one;
    };
    return taps;
  }

  Tensor cropped(Tensor y) const {
    if (y.sizes() == result_sizes()) return y;
    for (int axis = 0; axis < rank(); ++axis) y = narrow(y, axis + 2, 0, positions[axis]);
    return clone(y);
  }

  std::pair<Expr, Expr> operands(const Taps::One& tap, const Index& n, const Index& group,
                                 const Index& out, const Index& in) const {
    const Expr zero = constant(0, x.dtype());
    return {guard(tap.has_input, x.at(joined({n, group * ins() + in}, tap.source)), zero),
            guard(tap.has_weight, weight_at(group, out, in, tap.offset), zero)};
  }

  /// Too few output channels to fill a tile, and so many inputs that all products are the smaller.
  bool is_thin() const {
    constexpr int64_t kNarrowestTile = 16;
    return ir::provably_le(outs() + 1, kNarrowestTile) &&
           ir::provably_le(outs() * ir::product(window.kernel), ins());
  }

  /// One matmul makes each input position's patch of the result, and the patches are added up. So
  /// the input is read once, not once for each tap.
  Tensor overlaid_patches() const {
    const DType wide = compute_type(x.dtype());
    const auto both = [&](const Coords& at, const Coords& in) {
      const Coords offset(at.begin() + 3, at.begin() + 3 + rank());
      return std::pair(x.at(joined({at[0], at[1] * ins() + in[0]}, last(at, rank()))),
                       weight_at(at[1], at[2], in[0], offset));
    };
    const Shape sizes = joined(joined({x.size(0), groups, outs()}, window.kernel), image());
    const Tensor patches =
        builder().mark(builder().matmul(sizes, wide, {ins()}, both), ir::Layer::Convolution);
    return builder().map(result_sizes(), x.dtype(), [&](const Coords& at) {
      const Coords channel = joined({at[0]}, ir::unflatten(at[1], Shape{groups, outs()}));
      return builder().sum(window.kernel, x.dtype(), [&](const Coords& offset) {
        const auto [source, hit] = source_of(last(at, rank()), offset);
        return guard(hit, patches.at(joined(joined(channel, offset), source)), constant(0, wide));
      });
    });
  }

  Tensor depthwise(const Taps& taps) const {
    const Shape sizes = joined({x.size(0), outs() * groups}, taps.places);
    return builder().map(sizes, x.dtype(), [&](const Coords& at) {
      const Coords channel = ir::unflatten(at[1], Shape{groups, outs()});
      return builder().sum(taps.sizes, x.dtype(), [&](const Coords& tap) {
        const auto [a, b] =
            operands(taps.at(last(at, count(taps.places)), tap), at[0], channel[0], channel[1], 0);
        return a * b;
      });
    });
  }

  Tensor implicit_gemm(const Taps& taps) const {
    // With channels innermost, both operands load as vectors. The few channels of an image do
    // not fill one, and are better read a row at a time.
    const bool channels_last = ins().multiple_of(4);
    // All taps of a block of channels come before the next block, while its pixels are in the
    // cache.
    constexpr int64_t kBlock = 64;
    Index block = channels_last ? ins() : 1;
    if (ins().multiple_of(kBlock)) block = kBlock;
    const Shape k_sizes = joined(joined({ins() / block}, taps.sizes), {block});
    std::vector<int> order = axis_range(3, count(taps.places) + 3);
    order.insert(order.begin(), 0);
    order.insert(order.end(), {1, 2});
    const auto both = [&](const Coords& at, const Coords& k) {
      const Coords tap(k.begin() + 1, k.end() - 1);
      return operands(taps.at(last(at, count(taps.places)), tap), at[0], at[1], at[2],
                      k.front() * block + k.back());
    };
    const Shape grouped = joined({x.size(0), groups, outs()}, taps.places);
    return builder().mark(builder().matmul(grouped, x.dtype(), k_sizes, both, order),
                          ir::Layer::Convolution);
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
