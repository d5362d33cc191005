// Uniform and normal numbers, choices, and dropout.
#include <cmath>

#include "builder/draws.h"
#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The sizes and the type of a result are given, or else are those of `self`.
Shape sizes_for(const Call& c) { return c.has("size") ? c.sizes("size") : c.self().sizes(); }
DType dtype_for(const Call& c, DType otherwise) {
  return c.dtype("dtype", c.has("self") ? c.self().dtype() : otherwise);
}

DType float_dtype_for(const Call& c, std::optional<DType> otherwise = {}) {
  const DType dtype = dtype_for(c, otherwise.value_or(c.builder().default_float));
  if (!is_float(dtype)) fail("this distribution needs a float type, not {}", dtype);
  return dtype;
}

Tensor uniform(const Call& c) {
  const DType dtype = float_dtype_for(c);
  return sampled(c.builder(), sizes_for(c), dtype, [&](const Draws& draws, const Coords&) {
    if (!c.has("to")) return draws.uniform(dtype);
    const Expr from = scalar(c, "from", dtype);
    const Expr to = scalar(c, "to", dtype);
    const Expr x = cast(from + draws.uniform(compute_type(dtype)) * (to - from), dtype);
    return where(x < cast(to, dtype), x, from);
  });
}

Tensor normal(const Call& c) {
  const auto parameter = [&](const char* name, bool otherwise) {
    return c.has(name) ? c.tensor(name) : Tensor(c.builder(), ir::boolean(otherwise));
  };
  const Tensor mean = parameter("mean", false);
  const Tensor spread = parameter("std", true);
  const Shape sizes = c.has("size") || c.has("self")
                          ? sizes_for(c)
                          : broadcast_shapes(c.builder(), mean.sizes(), spread.sizes());
  const DType dtype = float_dtype_for(c, to_float(c.builder(), result_type({mean, spread})));
  return sampled(c.builder(), sizes, dtype, [&](const Draws& draws, const Coords& at) {
    const DType real = compute_type(dtype);
    Expr deviation = cast(spread.broadcast_at(at), real);
    if (!spread.is_number()) {
      deviation = where(c.builder().checked(deviation >= 0, "std must not be negative"), deviation,
                        number_like(0, deviation));
    }
    return cast(mean.broadcast_at(at), real) + deviation * cast(draws.normal(), real);
  });
}

Tensor exponential(const Call& c) {
  const DType dtype = float_dtype_for(c);
  return sampled(c.builder(), sizes_for(c), dtype, [&](const Draws& draws, const Coords&) {
    return cast(draws.exponential(), compute_type(dtype)) / scalar(c, "lambd", dtype);
  });
}

Tensor randint(const Call& c) {
  const Index low = c.has("low") ? c.size("low") : 0;
  const Index span = c.size("high") - low;
  c.builder().require_le(1, span, "low must be less than high");
  const DType dtype = dtype_for(c, DType::Int64);
  return sampled(c.builder(), sizes_for(c), dtype, [&](const Draws& draws, const Coords&) {
    // A remainder favours small results, unless there are many more bits than it needs.
    const Expr bits = draws.bits(span.range().hi <= (1 << 16) ? 31 : 63);
    const Expr divisor = from_index(span, bits->dtype);
    return cast(bits - bits / divisor * divisor, DType::Int64) + from_index(low, DType::Int64);
  });
}

Tensor randperm(const Call& c) {
  const Tensor keys = sampled(c.builder(), {c.size("n")}, DType::Int64,
                              [](const Draws& draws, const Coords&) { return draws.bits(63); });
  return convert(sorted_positions(keys, 0, false), c.dtype("dtype", DType::Int64));
}

Tensor bernoulli(const Call& c) {
  const Tensor x = c.self();
  const Tensor chances = c.has("p") ? c.tensor("p") : x;
  return sampled(c.builder(), x.sizes(), x.dtype(), [&](const Draws& draws, const Coords& at) {
    const Expr p = cast(chances.broadcast_at(at), DType::Float32);
    const Expr valid = c.builder().checked((p >= 0) & (p <= 1), "p must be from 0 to 1");
    return valid & (draws.uniform() < p);
  });
}

/// Each category runs a race at a speed that is its weight. The order of arrival is a sample
/// without replacement, and the winners of separate races are one with replacement.
Tensor multinomial(const Call& c) {
  Builder& builder = c.builder();
  require_rank(c.self(), 1, 2, "the input");
  const int axis = c.self().rank() - 1;
  const Index samples = c.size("num_samples");
  const bool replacement = c.flag("replacement");
  if (!is_float(c.self().dtype())) fail("the weights must be floats, not {}", c.self().dtype());
  builder.require_le(1, samples, "there must be at least one sample");
  builder.require_le(1, c.self().size(axis), "there are no categories");
  builder.require_le(c.self().size(axis), 1 << 24, "there are more than 2^24 categories");
  const Tensor weights = replacement ? unsqueeze(c.self(), axis) : c.self();
  const Tensor largest = reduce(weights, {weights.rank() - 1}, true, weights.dtype(), &Fiber::max);
  const Shape sizes = replacement ? replaced(weights.sizes(), axis, samples) : weights.sizes();
  const Tensor speeds =
      sampled(builder, sizes, DType::Float32, [&](const Draws& draws, const Coords& at) {
        const Expr weight = weights.broadcast_at(at);
        const Expr top = largest.broadcast_at(at);
        const Expr valid =
            builder.checked((weight >= 0) & ~is_infinite(weight) & (top > 0),
                            "invalid multinomial distribution: a weight is negative, infinite or "
                            "NaN, or all are 0");
        // Relative to the largest, no speed overflows, and not all of them vanish.
        const Expr speed = cast(weight / top, DType::Float32) / draws.exponential();
        return where(valid, speed, number_like(0, speed));
      });
  if (replacement) {
    return position_of_extreme(Reduction(builder, sizes, {axis + 1}, false), fn::max,
                               DType::Float32, elements_of(speeds));
  }
  builder.require_le(samples, sizes[axis], "there are more samples than categories");
  return convert(narrow(sorted_positions(speeds, axis, true), axis, 0, samples), DType::Int64);
}

double drop_chance(const Call& c) {
  const double p = c.real("p");
  if (!(p >= 0 && p <= 1)) fail("p must be from 0 to 1, not {}", p);
  return p;
}

/// What is kept. With `by_channel`, all axes but the first two share their fate.
Tensor dropout_mask(const Tensor& x, double p, bool by_channel) {
  if (!is_float(x.dtype())) fail("dropout needs a float type, not {}", x.dtype());
  Shape sizes = x.sizes();
  for (int axis = 2; by_channel && axis < x.rank(); ++axis) sizes[axis] = 1;
  return sampled(x.builder(), sizes, DType::Bool,
                 [&](const Draws& draws, const Coords&) { return draws.uniform() >= p; });
}

Tensor dropped(const Tensor& x, const Tensor& mask, double p) {
  const double scale = p == 1 ? 0 : 1 / (1 - p);
  return elementwise({x, mask}, x.dtype(), x.dtype(),
                     [&](const Exprs& v) { return v[0] * (v[1] * scale); });
}

/// Drops to the floor of SELU, then restores a mean of 0 and a variance of 1.
Tensor alpha_dropped(const Tensor& x, const Tensor& mask, double p) {
  constexpr double kFloor = -1.7580993408473766;
  const double scale = p == 1 ? 0 : 1 / std::sqrt((1 - p) * (1 + p * kFloor * kFloor));
  return elementwise({x, mask}, x.dtype(), x.dtype(), [&](const Exprs& v) {
    return (v[0] * v[1] + (1 - v[1] - p) * kFloor) * scale;
  });
}

Build dropout(Tensor (*apply)(const Tensor&, const Tensor&, double), bool by_channel) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    const double p = drop_chance(c);
    return c.flag("train") && p != 0 ? apply(x, dropout_mask(x, p, by_channel), p) : x;
  };
}

Tensor rrelu(const Call& c) {
  const Tensor x = c.self();
  const double lower = c.real("lower");
  const double span = c.real("upper") - lower;
  const auto leak = [&](const Coords& at, const Expr& fraction) {
    return where(x.at(at) > 0, x.at(at), x.at(at) * (lower + span * fraction));
  };
  const DType dtype = float_dtype_for(c);
  if (!c.flag("training")) {
    return c.builder().map(x.sizes(), dtype,
                           [&](const Coords& at) { return leak(at, constant(0.5, dtype)); });
  }
  return sampled(c.builder(), x.sizes(), dtype, [&](const Draws& draws, const Coords& at) {
    return leak(at, draws.uniform(compute_type(dtype)));
  });
}

List native_dropout(const Call& c) {
  const Tensor x = c.self();
  const double p = drop_chance(c);
  if (!c.has("train") || c.flag("train")) {
    const Tensor mask = dropout_mask(x, p, false);
    return {dropped(x, mask, p), mask};
  }
  return {clone(x), full(c.builder(), x.sizes(), DType::Bool, {c.builder(), ir::boolean(true)})};
}

}  // namespace

// A torch.Generator cannot be exported, so `generator` must be None.
void define_random(Registry& r) {
  const std::string options = fmt::format("{})", kTensorOptions);
  const std::string like = fmt::format("{}, ~memory_format=None)", kTensorOptions);
  r.def("rand(size, " + options, uniform);
  r.def("rand.generator(size, generator, " + options, uniform);
  r.def("rand_like(self, " + like, uniform);
  r.def("uniform(self, from=0, to=1, generator=None)", uniform);

  r.def("randn(size, " + options, normal);
  r.def("randn.generator(size, generator, " + options, normal);
  r.def("randn_like(self, " + like, normal);
  r.def("normal_(self, mean=0, std=1, generator=None)", in_place(normal));
  r.def("normal_functional(self, mean=0, std=1, generator=None)", normal);
  r.def("normal.Tensor_float(mean, std=1, generator=None)", normal);
  r.def("normal.float_Tensor|Tensor_Tensor(mean, std, generator=None)", normal);
  r.def("normal.float_float(mean, std, size, generator=None, " + options, normal);
  r.def("exponential(self, lambd=1, generator=None)", exponential);

  r.def("randint(high, size, " + options, randint);
  r.def("randint.low(low, high, size, " + options, randint);
  r.def("randint_like(self, high, " + like, randint);
  r.def("randint_like.low_dtype(self, low, high, " + like, randint);
  r.def("randperm(n, " + options, randperm);
  r.def("multinomial(self, num_samples, replacement=False, generator=None)", multinomial);

  r.def("bernoulli(self, generator=None)", bernoulli);
  r.def("bernoulli.p|Tensor(self, p, generator=None)", bernoulli);
  r.def("bernoulli_.float(self, p=0.5, generator=None)", in_place(bernoulli));
  r.def("dropout(input, p, train)", dropout(dropped, false));
  r.def("feature_dropout(input, p, train)", dropout(dropped, true));
  r.def("alpha_dropout(input, p, train)", dropout(alpha_dropped, false));
  r.def("feature_alpha_dropout(input, p, train)", dropout(alpha_dropped, true));
  r.def("rrelu(self, lower=0.125, upper=0.3333333333333333, training=False, generator=None)",
        rrelu);
  r.def("native_dropout(input, p, train)", native_dropout);
}

}  // namespace pumice::ops
