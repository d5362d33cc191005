// Norms and softmax. Each is one Map with folds in its body, and so one dispatch.
#include "ops/families.h"

namespace pumice::ops {
namespace {

struct Moments {
  Expr mean;
  Expr inverse_deviation;

  // Two passes: the mean of squares less the squared mean cancels badly.
  Moments(const Fiber& fiber, double epsilon) : mean(fiber.mean()) {
    const Expr variance = fiber.mean([&](const Expr& x) { return (x - mean) * (x - mean); });
    inverse_deviation = ir::call(fn::rsqrt, {variance + epsilon});
  }

  Expr normalize(const Expr& x) const { return (x - mean) * inverse_deviation; }
};

/// Applies the optional arguments weight and bias, which have the sizes `sizes`.
Expr affine(const Call& c, Expr y, const Shape& sizes, const Coords& at) {
  const auto element = [&](const char* name) {
    require_sizes(c.tensor(name), sizes, name);
    return ir::cast(c.tensor(name).at(at), y->dtype);
  };
  if (c.has("weight")) y = y * element("weight");
  return c.has("bias") ? y + element("bias") : y;
}

/// x * scale + shift by channel. With fixed statistics both fold into constants.
Tensor batch_norm_inference(const Call& c) {
  const Tensor x = c.self();
  require_rank(x, 2, ir::kMaxRank, "the input");
  const Shape channels{x.size(1)};
  const DType dtype = compute_type(x.dtype());
  const auto entry = [&](const char* name, const Coords& at, double otherwise) {
    if (!c.has(name)) return ir::constant(otherwise, dtype);
    require_sizes(c.tensor(name), channels, name);
    return ir::cast(c.tensor(name).at(at), dtype);
  };
  const Tensor scale = c.builder().map(channels, dtype, [&](const Coords& at) {
    return entry("weight", at, 1) *
           ir::call(fn::rsqrt, {entry("running_var", at, 1) + c.real("eps")});
  });
  const Tensor shift = c.builder().map(channels, dtype, [&](const Coords& at) {
    return entry("bias", at, 0) - entry("running_mean", at, 0) * scale.at(at);
  });
  return c.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    return x.at(at) * scale.at({at[1]}) + shift.at({at[1]});
  });
}

std::vector<int> normalized_axes(const Call& c) {
  const Tensor x = c.self();
  const Shape sizes = c.sizes("normalized_shape");
  require_rank(x, count(sizes), ir::kMaxRank, "the input");
  require_sizes(x, joined(first(x.sizes(), x.rank() - count(sizes)), sizes), "the input");
  return axis_range(x.rank() - count(sizes), x.rank());
}

Tensor layer_norm(const Call& c) {
  const Tensor x = c.self();
  const std::vector<int> axes = normalized_axes(c);
  return c.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Moments moments({x, axes, at}, c.real("eps"));
    return affine(c, moments.normalize(x.at(at)), ir::pick(x.sizes(), axes), ir::pick(at, axes));
  });
}

Tensor softmax(const Call& c, bool logarithm) {
  Tensor x = c.self();
  const std::vector<int> axes = wrap_axes({c.integer("dim")}, x.rank());
  const DType dtype = c.flag("half_to_float") ? DType::Float32 : c.dtype("dtype", x.dtype());
  if (dtype != x.dtype()) x = convert(x, dtype);
  return c.builder().map(x.sizes(), dtype, [&](const Coords& at) {
    const Fiber fiber(x, axes, at);
    const Expr top = fiber.max();
    const auto weight = [&](const Expr& value) { return ir::call(fn::exp, {value - top}); };
    const Expr total = fiber.sum(dtype, weight);
    return logarithm ? x.at(at) - top - ir::call(fn::log, {total}) : weight(x.at(at)) / total;
  });
}

}  // namespace

void define_normalizations(Registry& r) {
  r.def(
      "batch_norm(input, weight, bias, running_mean, running_var, training, ~momentum, eps, "
      "~cudnn_enabled)",
      [](const Call& c) {
        if (c.flag("training"))
          unsupported("it is in training mode; call model.eval() before exporting");
        return batch_norm_inference(c);
      });
  r.def(
      "_native_batch_norm_legit_no_training(input, weight, bias, running_mean, running_var, "
      "~momentum, eps)",
      [](const Call& c) {
        const Tensor none = full(c.builder(), {0}, c.tensor("running_mean").dtype(),
                                 {c.builder(), ir::boolean(false)});
        return List{batch_norm_inference(c), none, none};
      });
  r.def(
      "layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05, ~cudnn_enable=True)",
      layer_norm);
  for (const bool logarithm : {false, true}) {
    const char* name = logarithm ? "log_softmax" : "softmax";
    const auto build = [=](const Call& c) { return softmax(c, logarithm); };
    r.def(fmt::format("{}.int(self, dim, dtype=None)", name), build);
    r.def(fmt::format("_{}(self, dim, half_to_float)", name), build);
  }
}

}  // namespace pumice::ops
