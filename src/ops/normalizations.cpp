// Norms and softmax. Each is one Map with reductions in its body, and so one dispatch. The
// statistics that some forms also return are Maps of their own, which go away unless something
// reads them.
#include <limits>

#include "builder/norm.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

struct Moments {
  Expr mean;
  Expr variance;

  // Two passes: the mean of squares less the squared mean cancels badly.
  explicit Moments(const Fiber& fiber) : mean(fiber.mean()) {
    variance = fiber.mean([&](const Expr& x) { return (x - mean) * (x - mean); });
  }

  Expr inverse_deviation(double epsilon) const { return call(fn::rsqrt, {variance + epsilon}); }
};

/// Applies the optional arguments weight and bias to what `normalized` gives.
Tensor affine(const Call& c, const Norm& norm, const ElementAt& normalized) {
  const Tensor y = c.builder().map(norm.x.sizes(), norm.x.dtype(), [&](const Coords& at) {
    Expr value = normalized(at);
    if (c.has("weight")) value = value * norm.parameter(c.tensor("weight"), at);
    return c.has("bias") ? value + norm.parameter(c.tensor("bias"), at) : value;
  });
  return reshape(y, c.self().sizes());
}

Tensor standardize(const Call& c, const Norm& norm) {
  return affine(c, norm, [&](const Coords& at) {
    const Moments moments({norm.x, norm.axes, at});
    return (norm.x.at(at) - moments.mean) * moments.inverse_deviation(c.real("eps"));
  });
}

/// The result, and the mean and inverse deviation in the shape `sizes`.
List with_statistics(const Call& c, const Norm& norm, const Shape& sizes) {
  const auto statistic = [&](const std::function<Expr(const Fiber&)>& formula) {
    return reshape(reduce(norm.x, norm.axes, true, norm.x.dtype(), formula), sizes);
  };
  return {standardize(c, norm), statistic([](const Fiber& fiber) { return fiber.mean(); }),
          statistic(
              [&](const Fiber& fiber) { return Moments(fiber).inverse_deviation(c.real("eps")); })};
}

/// x * scale + shift by channel. With fixed statistics both fold into constants.
Tensor by_running_statistics(const Call& c) {
  const Tensor x = c.self();
  require_rank(x, 2, ir::kMaxRank, "the input");
  const Shape channels{x.size(1)};
  const DType dtype = compute_type(x.dtype());
  const auto entry = [&](const char* name, const Coords& at, double otherwise) {
    if (!c.has(name)) return constant(otherwise, dtype);
    require_sizes(c.tensor(name), channels, name);
    return cast(c.tensor(name).at(at), dtype);
  };
  // For statistics that come with the call, that would take two more dispatches.
  const bool given = c.has("running_var") && !c.tensor("running_var").is_number() &&
                     c.builder().graph()[c.tensor("running_var").storage_value()].is<ir::Input>();
  const auto by_channel = [&](const ElementAt& element) {
    return given ? element : elements_of(c.builder().map(channels, dtype, element));
  };
  const ElementAt scale = by_channel([&](const Coords& at) {
    return entry("weight", at, 1) * call(fn::rsqrt, {entry("running_var", at, 1) + c.real("eps")});
  });
  const ElementAt shift = by_channel([&](const Coords& at) {
    return entry("bias", at, 0) - entry("running_mean", at, 0) * scale(at);
  });
  return c.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
    return x.at(at) * scale({at[1]}) + shift({at[1]});
  });
}

/// The mean and the variance, with size 1 along the norm's axes.
struct Statistics {
  Tensor mean;
  Tensor variance;

  explicit Statistics(const Norm& norm) {
    const DType dtype = compute_type(norm.x.dtype());
    const auto average = [&](const ElementAt& element) {
      const Reduction over(norm.x.builder(), norm.x.sizes(), norm.axes, true);
      return over.finish(dtype, over.mean(dtype, element));
    };
    mean = average(elements_of(norm.x));
    variance = average([&](const Coords& at) {
      const Expr apart = norm.x.at(at) - mean.broadcast_at(at);
      return apart * apart;
    });
  }
};

/// The running mean and variance, moved toward those of this call, averaged over its instances.
std::pair<Tensor, Tensor> moved_statistics(const Call& c, const Norm& norm, const Statistics& now) {
  const DType dtype = now.mean.dtype();
  const auto moved = [&](const char* name, const Tensor& all, const Expr& factor) {
    const Tensor running = c.tensor(name);
    require_sizes(running, {norm.x.size(1)}, name);
    const double momentum = c.real("momentum");
    return c.builder().map(running.sizes(), dtype, [&](const Coords& at) {
      const Expr own = Fiber(all, {0}, replaced(Coords(all.rank()), 1, at[0])).mean() * factor;
      return cast(running.at(at), dtype) * (1 - momentum) + own * momentum;
    });
  };
  const Expr length = from_index(ir::product(ir::pick(norm.x.sizes(), norm.axes)), dtype);
  return {moved("running_mean", now.mean, constant(1, dtype)),
          moved("running_var", now.variance, length / (length - 1))};
}

void update_statistics(const Call& c, const Norm& norm, const Statistics& now) {
  if (!c.has("running_mean")) return;
  const auto [mean, variance] = moved_statistics(c, norm, now);
  c.tensor("running_mean").assign(mean);
  c.tensor("running_var").assign(variance);
}

/// A batch has few channels and each is long, so its statistics are dispatches of their own.
List by_batch_statistics(const Call& c, const Norm& norm, const Statistics& now) {
  const Tensor inverse = c.builder().map(now.mean.sizes(), now.mean.dtype(), [&](const Coords& at) {
    return call(fn::rsqrt, {now.variance.at(at) + c.real("eps")});
  });
  const auto saved = [&](const Tensor& statistic) {
    const DType dtype = c.has("weight") ? c.tensor("weight").dtype() : norm.x.dtype();
    return convert(reshape(statistic, {norm.x.size(1)}), dtype);
  };
  return {affine(c, norm,
                 [&](const Coords& at) {
                   return (norm.x.at(at) - now.mean.broadcast_at(at)) * inverse.broadcast_at(at);
                 }),
          saved(now.mean), saved(inverse)};
}

List batch_norm(const Call& c, bool training) {
  if (!training) {
    const Tensor none = zeros(c.builder(), {0}, c.self().dtype());
    return {by_running_statistics(c), none, none};
  }
  const Norm norm = Norm::batch(c.self());
  const Statistics now(norm);
  update_statistics(c, norm, now);
  return by_batch_statistics(c, norm, now);
}

List updating_batch_norm(const Call& c) { return batch_norm(c, c.flag("training")); }

List functional_batch_norm(const Call& c) {
  if (!c.flag("training")) {
    List results = batch_norm(c, false);
    results.insert(results.end(),
                   {clone(c.tensor("running_mean")), clone(c.tensor("running_var"))});
    return results;
  }
  const Norm norm = Norm::batch(c.self());
  const Statistics now(norm);
  List results = by_batch_statistics(c, norm, now);
  const auto [mean, variance] = moved_statistics(c, norm, now);
  results.insert(results.end(), {mean, variance});
  return results;
}

Tensor instance_norm(const Call& c) {
  if (!c.flag("use_input_stats")) return by_running_statistics(c);
  const Norm norm = Norm::instance(c.self());
  update_statistics(c, norm, Statistics(norm));
  return standardize(c, norm);
}

Expr inverse_rms(const Call& c, const Fiber& fiber) {
  const Expr power = fiber.mean([](const Expr& x) { return x * x; });
  const double smallest = power->dtype == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                         : std::numeric_limits<float>::epsilon();
  return call(fn::rsqrt, {power + (c.has("eps") ? c.real("eps") : smallest)});
}

Norm layer_of(const Call& c) {
  const Shape normalized = c.sizes("normalized_shape");
  for (const char* name : {"weight", "bias"})
    if (c.has(name)) require_sizes(c.tensor(name), normalized, name);
  return Norm::layer(c.self(), normalized);
}

Tensor rms_norm(const Call& c) {
  const Norm norm = layer_of(c);
  return affine(c, norm, [&](const Coords& at) {
    return norm.x.at(at) * inverse_rms(c, {norm.x, norm.axes, at});
  });
}

/// g * v / |v|, with one length for each position along `dim`, or one in all if that is -1.
Tensor weight_norm(const Call& c) {
  const Tensor v = c.self();
  std::vector<int> axes = axis_range(0, v.rank());
  if (c.integer("dim") != -1) std::erase(axes, c.axis("dim", v));
  const Tensor g = expand(c.tensor("g"), v.sizes());
  return c.builder().map(v.sizes(), v.dtype(), [&](const Coords& at) {
    const Expr power = Fiber(v, axes, at).sum(v.dtype(), [](const Expr& x) { return x * x; });
    return v.at(at) * (cast(g.at(at), power->dtype) * call(fn::rsqrt, {power}));
  });
}

enum class Softmax : std::uint8_t {
  Plain,
  Logarithm,
  Safe,  ///< gives zeros, not NaN, where all of a row is masked out
};

Tensor softmax(const Call& c, Softmax kind) {
  Tensor x = c.self();
  const std::vector<int> axes = wrap_axes({c.integer("dim")}, x.rank());
  const DType dtype = c.flag("half_to_float") ? DType::Float32 : c.dtype("dtype", x.dtype());
  if (dtype != x.dtype()) x = convert(x, dtype);
  return c.builder().map(x.sizes(), dtype, [&](const Coords& at) {
    const Fiber fiber(x, axes, at);
    const Expr top = fiber.max();
    const auto weight = [&](const Expr& value) { return call(fn::exp, {value - top}); };
    const Expr total = fiber.sum(dtype, weight);
    if (kind == Softmax::Logarithm) return x.at(at) - top - call(fn::log, {total});
    Expr share = weight(x.at(at)) / total;
    if (kind == Softmax::Plain) return share;
    return where(equal(top, ir::lowest(dtype)), constant(0, dtype), share);
  });
}

void define_batch_norms(Registry& r) {
  constexpr std::string_view kTensors = "input, weight, bias, running_mean, running_var";
  r.def(
      "batch_norm(input, ~weight, ~bias, ~running_mean, ~running_var, ~training, ~momentum, ~eps, "
      "~cudnn_enabled)",
      [](const Call& c) {
        // PyTorch looks at nothing else if the input is empty.
        if (c.self().numel().is(0)) return Item(clone(c.self()));
        if (c.flag("training") && c.has("running_mean"))
          c.builder().require_le(1, c.self().numel(), "an empty batch has no statistics to keep");
        return updating_batch_norm(c)[0];
      });
  for (const char* name : {"native_batch_norm", "_native_batch_norm_legit"})
    r.def(fmt::format("{}({}, training, ~momentum, eps)", name, kTensors), updating_batch_norm);
  r.def("_native_batch_norm_legit.no_stats(input, weight, bias, training, ~momentum, eps)",
        [](const Call& c) {
          if (!c.flag("training")) fail("without running statistics it must be in training mode");
          return batch_norm(c, true);
        });
  r.def(fmt::format("_native_batch_norm_legit_no_training({}, ~momentum, eps)", kTensors),
        [](const Call& c) { return batch_norm(c, false); });
  r.def(fmt::format("_native_batch_norm_legit_functional({}, training, ~momentum, eps)", kTensors),
        functional_batch_norm);
  r.def(fmt::format("instance_norm({}, use_input_stats, ~momentum, eps, ~cudnn_enabled)", kTensors),
        instance_norm);
}

}  // namespace

void define_normalizations(Registry& r) {
  define_batch_norms(r);
  r.def(
      "layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05, ~cudnn_enable=True)",
      [](const Call& c) { return standardize(c, layer_of(c)); });
  r.def("native_layer_norm(input, normalized_shape, weight, bias, eps)", [](const Call& c) {
    const Norm norm = layer_of(c);
    return with_statistics(c, norm, norm.statistic_sizes());
  });
  r.def("group_norm(input, num_groups, weight=None, bias=None, eps=1e-05, ~cudnn_enabled=True)",
        [](const Call& c) { return standardize(c, Norm::group(c.self(), c.size("num_groups"))); });
  r.def("native_group_norm(input, weight, bias, ~N, ~C, ~HxW, group, eps)", [](const Call& c) {
    const Norm norm = Norm::group(c.self(), c.size("group"));
    return with_statistics(c, norm, first(norm.x.sizes(), 2));
  });
  r.def("rms_norm(input, normalized_shape, weight=None, eps=None)", rms_norm);
  r.def("_fused_rms_norm(input, normalized_shape, weight, eps)", [](const Call& c) {
    return List{rms_norm(c),
                reduce(c.self(), layer_of(c).axes, true, compute_type(c.self().dtype()),
                       [&](const Fiber& fiber) { return inverse_rms(c, fiber); })};
  });
  r.def("_weight_norm(v, g, dim=0)", weight_norm);

  for (const Softmax kind : {Softmax::Plain, Softmax::Logarithm}) {
    const char* name = kind == Softmax::Logarithm ? "log_softmax" : "softmax";
    const auto build = [=](const Call& c) { return softmax(c, kind); };
    r.def(fmt::format("{}.int(self, dim, dtype=None)", name), build);
    r.def(fmt::format("_{}(self, dim, half_to_float)", name), build);
  }
  r.def("_safe_softmax(self, dim, dtype=None)",
        [](const Call& c) { return softmax(c, Softmax::Safe); });
}

}  // namespace pumice::ops
