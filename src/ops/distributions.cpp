// The samplers that torch.distributions builds on.
#include <cfloat>
#include <numbers>

#include "builder/draws.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using enum ir::Function::Class;

// clang-format off
constexpr ir::Function kLogGamma{"draw_log_gamma", Transcendental, "", "draws_log_gamma({0}, {1}, {2}, {3})"};
constexpr ir::Function kPoisson{"draw_poisson", Transcendental, "", "draws_poisson({0}, {1}, {2}, {3})"};
constexpr ir::Function kBinomial{"draw_binomial", Transcendental, "", "draws_binomial({0}, {1}, {2}, {3}, {4})"};
// clang-format on

/// A sample for each element of the first argument, which must hold floats.
Build like_self(const std::function<Expr(const Call&, const Draws&, const Coords&)>& sampler) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    if (!is_float(x.dtype())) fail("this distribution needs a float type, not {}", x.dtype());
    return sampled(c.builder(), x.sizes(), x.dtype(),
                   [&](const Draws& draws, const Coords& at) { return sampler(c, draws, at); });
  };
}

Expr parameter(const Call& c, std::string_view name) { return scalar(c, name, DType::Float32); }

Expr log_gamma(const Draws& draws, const Expr& given) {
  const Expr shape = cast(given, DType::Float32);
  const Expr valid = (shape > 0) & ~is_infinite(shape);
  const Expr drawn = draws.by_rejection(kLogGamma, {where(valid, shape, ir::real(1))});
  return where(valid, drawn, call(libm::log, {shape}));
}

double smallest_normal(DType dtype) {
  return dtype == DType::Float16 ? ir::kSmallestNormalHalf : FLT_MIN;
}

Expr gamma(const Call& c, const Draws& draws, const Coords& at) {
  return maximum(call(libm::exp, {log_gamma(draws, c.self().at(at))}),
                 smallest_normal(c.self().dtype()));
}

/// A softmax of the logarithms of gamma samples, since small concentrations make those vanish.
Tensor dirichlet(const Call& c) {
  const Tensor alpha = c.self();
  const DType dtype = alpha.dtype();
  if (!is_float(dtype)) fail("this distribution needs a float type, not {}", dtype);
  const Tensor logs =
      sampled(c.builder(), alpha.sizes(), DType::Float32,
              [&](const Draws& draws, const Coords& at) { return log_gamma(draws, alpha.at(at)); });
  const Tensor shares = apply_builtin("aten.softmax.int", {logs, Index(-1)});
  const double below_one =
      1 - std::ldexp(1.0, dtype == DType::Float16 ? -11 : (dtype == DType::BFloat16 ? -8 : -24));
  return elementwise({shares}, DType::Float32, dtype, [&](const Exprs& x) {
    return minimum(maximum(x[0], smallest_normal(dtype)), below_one);
  });
}

Expr poisson(const Call& c, const Draws& draws, const Coords& at) {
  const Expr rate = cast(c.self().at(at), DType::Float32);
  const Expr valid =
      c.builder().checked(rate >= 0, "a rate must not be negative") & ~is_infinite(rate);
  return where(valid, draws.by_rejection(kPoisson, {where(valid, rate, ir::real(0))}), rate);
}

Tensor binomial(const Call& c) {
  const Tensor counts = c.tensor("count");
  const Tensor chances = c.tensor("prob");
  if (!is_float(counts.dtype()) || !is_float(chances.dtype()))
    fail("count and prob must be floats");
  const Shape sizes = broadcast_shapes(c.builder(), counts.sizes(), chances.sizes());
  return sampled(c.builder(), sizes, counts.dtype(), [&](const Draws& draws, const Coords& at) {
    const Expr trials = maximum(cast(counts.broadcast_at(at), DType::Float32), 0);
    const Expr p = minimum(maximum(cast(chances.broadcast_at(at), DType::Float32), 0), 1);
    const Expr mean = trials * p;
    const Expr valid = ~(is_nan(mean) | is_infinite(mean));
    return where(valid,
                 draws.by_rejection(
                     kBinomial, {where(valid, trials, ir::real(0)), where(valid, p, ir::real(0))}),
                 mean);
  });
}

Tensor geometric(const Call& c) {
  return sampled(
      c.builder(), c.self().sizes(), c.self().dtype(), [&](const Draws& draws, const Coords&) {
        const Expr p = parameter(c, "p");
        const Expr valid = c.builder().checked((p > 0) & (p < 1), "p must lie between 0 and 1");
        return where(valid, call(fn::ceil, {-draws.exponential() / call(libm::log1p, {-p})}), p);
      });
}

}  // namespace

void define_distributions(Registry& r) {
  r.def("_standard_gamma(self, generator=None)", like_self(gamma));
  r.def("_sample_dirichlet(self, generator=None)", dirichlet);
  r.def("poisson(self, generator=None)", like_self(poisson));
  r.def("binomial(count, prob, generator=None)", binomial);
  r.def("geometric(self, p, generator=None)", geometric);
  r.def("cauchy(self, median=0, sigma=1, generator=None)",
        like_self([](const Call& c, const Draws& draws, const Coords&) {
          const Expr angle = (cast(draws.bits(23), DType::Float32) - (0x1p22 - 0.5)) *
                             (0x1p-23 * std::numbers::pi);
          return parameter(c, "median") + parameter(c, "sigma") * call(libm::tan, {angle});
        }));
  r.def("log_normal(self, mean=1, std=2, generator=None)",
        like_self([](const Call& c, const Draws& draws, const Coords&) {
          return call(libm::exp, {parameter(c, "mean") + parameter(c, "std") * draws.normal()});
        }));
}

}  // namespace pumice::ops
