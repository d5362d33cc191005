// The gradients of the norms and of softmax.
#include "builder/norm.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The sum of `element` along `axes` of `x` through the position `at`.
Expr sum_along(const Tensor& x, const std::vector<int>& axes, const Coords& at,
               const ElementAt& element) {
  return x.builder().sum(ir::pick(x.sizes(), axes), x.dtype(), [&](const Coords& inner) {
    Coords point = at;
    for (int i = 0; i < count(axes); ++i) point[axes[i]] = inner[i];
    return element(point);
  });
}

struct SavedStatistics {
  std::optional<Tensor> mean;  ///< an RMS norm has none
  Tensor inverse_deviation;
  bool from_input = true;
};

/// The gradients of input, weight and bias that output_mask asks for. `sizes` are the weight's.
List norm_backward(const Call& c, const Norm& norm, const SavedStatistics& statistics,
                   const Shape& sizes) {
  const Tensor& x = norm.x;
  require_sizes(c.self(), c.tensor("input").sizes(), "the gradient");
  const Tensor upstream = reshape(c.self(), x.sizes());
  const DType dtype = compute_type(x.dtype());
  const auto gradient = [&](const Coords& at) { return cast(upstream.at(at), dtype); };
  const auto weighted = [&](const Coords& at) {
    return c.has("weight") ? gradient(at) * norm.parameter(c.tensor("weight"), at) : gradient(at);
  };
  const auto normalized = [&](const Coords& at) {
    const Expr centered =
        statistics.mean ? x.at(at) - norm.statistic(*statistics.mean, at) : x.at(at);
    return centered * norm.statistic(statistics.inverse_deviation, at);
  };
  std::vector<int> others = axis_range(0, x.rank());
  for (const int axis : norm.parameter_axes) std::erase(others, axis);
  const auto total = [&](const ElementAt& element) {
    const Reduction over(c.builder(), x.sizes(), others, true);
    return over.finish(dtype, over.sum(dtype, element));
  };
  const Tensor of_weight = total([&](const Coords& at) { return gradient(at) * normalized(at); });
  const Tensor of_bias = total(gradient);
  const Tensor of_input = c.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Expr scale = norm.statistic(statistics.inverse_deviation, at);
    if (!statistics.from_input) return weighted(at) * scale;
    const Expr length = from_index(ir::product(ir::pick(x.sizes(), norm.axes)), dtype);
    if (others == norm.axes && statistics.mean) {
      // In a batch norm, the sums are those that the parameters get.
      const Expr gain = c.has("weight") ? scale * norm.parameter(c.tensor("weight"), at) : scale;
      const Expr sums = of_bias.broadcast_at(at) + normalized(at) * of_weight.broadcast_at(at);
      return (gradient(at) - sums / length) * gain;
    }
    const Expr slope =
        sum_along(x, norm.axes, at, [&](const Coords& p) { return weighted(p) * normalized(p); });
    Expr sums = normalized(at) * slope;
    if (statistics.mean) sums = sum_along(x, norm.axes, at, weighted) + sums;
    return (weighted(at) - sums / length) * scale;
  });
  const DType stored = c.has("weight") ? c.tensor("weight").dtype() : x.dtype();
  List results{reshape(of_input, c.self().sizes()), convert(reshape(of_weight, sizes), stored),
               convert(reshape(of_bias, sizes), stored)};
  if (!statistics.mean) results.pop_back();
  const std::vector<int64_t> wanted = c.integers("output_mask", count(results));
  for (int i = 0; i < count(results); ++i)
    if (wanted[i] == 0) results[i] = {};
  return results;
}

List batch_norm_backward(const Call& c) {
  const Norm norm = Norm::batch(c.tensor("input"));
  if (c.flag("train"))
    return norm_backward(c, norm, {c.tensor("save_mean"), c.tensor("save_invstd")},
                         {norm.x.size(1)});
  const DType dtype = compute_type(norm.x.dtype());
  const Tensor inverse = elementwise({c.tensor("running_var")}, dtype, dtype, [&](const Exprs& x) {
    return call(fn::rsqrt, {x[0] + c.real("eps")});
  });
  return norm_backward(c, norm, {c.tensor("running_mean"), inverse, false}, {norm.x.size(1)});
}

Tensor softmax_backward(const Call& c, bool logarithm) {
  const Tensor gradient = c.self();
  const Tensor y = convert(c.tensor("output"), gradient.dtype());
  require_sizes(gradient, y.sizes(), "the gradient");
  const std::vector<int> axes = wrap_axes({c.integer("dim")}, y.rank());
  return c.builder().map(y.sizes(), c.dtype("input_dtype", y.dtype()), [&](const Coords& at) {
    const Expr total = sum_along(y, axes, at, [&](const Coords& p) {
      return logarithm ? gradient.at(p) : gradient.at(p) * y.at(p);
    });
    return logarithm ? gradient.at(at) - call(fn::exp, {y.at(at)}) * total
                     : y.at(at) * (gradient.at(at) - total);
  });
}

}  // namespace

void define_norm_gradients(Registry& r) {
  r.def(
      "native_layer_norm_backward(grad_out, input, normalized_shape, mean, rstd, weight, ~bias, "
      "output_mask)",
      [](const Call& c) {
        const Shape sizes = c.sizes("normalized_shape");
        return norm_backward(c, Norm::layer(c.tensor("input"), sizes),
                             {c.tensor("mean"), c.tensor("rstd")}, sizes);
      });
  r.def("_fused_rms_norm_backward(grad_out, input, normalized_shape, rstd, weight, output_mask)",
        [](const Call& c) {
          const Shape sizes = c.sizes("normalized_shape");
          return norm_backward(c, Norm::layer(c.tensor("input"), sizes), {{}, c.tensor("rstd")},
                               sizes);
        });
  r.def(
      "native_group_norm_backward(grad_out, input, mean, rstd, weight, ~N, C, ~HxW, group, "
      "output_mask)",
      [](const Call& c) {
        return norm_backward(c, Norm::group(c.tensor("input"), c.size("group")),
                             {c.tensor("mean"), c.tensor("rstd")}, {c.size("C")});
      });
  r.def(
      "native_batch_norm_backward(grad_out, input, weight, ~running_mean, ~running_var, "
      "~save_mean, ~save_invstd, train, ~eps, output_mask)",
      batch_norm_backward);
  r.def("_softmax_backward_data(grad_output, output, dim, input_dtype)",
        [](const Call& c) { return softmax_backward(c, false); });
  r.def("_log_softmax_backward_data(grad_output, output, dim, input_dtype)",
        [](const Call& c) { return softmax_backward(c, true); });
}

}  // namespace pumice::ops
