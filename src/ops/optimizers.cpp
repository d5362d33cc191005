// The steps of PyTorch's fused optimizers for one parameter. Each writes one tensor, and none
// rounds between its steps. All leave their tensor as it is where `found_inf` is not 0.
#include <cmath>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The tensors and numbers of a call, for one element.
class Step {
 public:
  Step(const Call& c, const Coords& at) : c_(c), at_(at), dtype_(compute_type(c.self().dtype())) {}

  Expr operator[](std::string_view name) const {
    const Tensor x = c_.tensor(name);
    if (x.numel().is(1)) return cast(x.at(Coords(x.rank())), dtype_);
    require_sizes(x, c_.self().sizes(), name);
    return cast(x.at(at_), dtype_);
  }
  bool has(std::string_view name) const { return c_.has(name); }
  bool flag(std::string_view name) const { return c_.flag(name); }

  /// With its sign, and with the decay of the weight where there is one.
  Expr gradient() const {
    const Step& s = *this;
    const Expr unscaled = has("grad_scale") ? s["grad"] / s["grad_scale"] : s["grad"];
    const Expr given = flag("maximize") ? -unscaled : unscaled;
    return has("decay") ? given + s["param"] * s["decay"] : given;
  }

  /// 1 - beta^step, which would cancel for a beta near 1.
  Expr bias_correction(std::string_view logarithm) const {
    return -call(libm::expm1, {(*this)["step"] * (*this)[logarithm]});
  }

 private:
  const Call& c_;
  const Coords& at_;
  DType dtype_;
};

Build updating(Expr (*formula)(const Step&)) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    if (!is_float(x.dtype())) fail("an optimizer needs floats, not {}", x.dtype());
    x.assign(c.builder().map(x.sizes(), x.dtype(), [&](const Coords& at) {
      const Step step(c, at);
      return step.has("found_inf") ? where(equal(step["found_inf"], 0), formula(step), x.at(at))
                                   : formula(step);
    }));
    return x;
  };
}

Expr mean_after(const Step& s, const Expr& mean) {
  return mean + (s.gradient() - mean) * s["rest1"];
}

Expr square_after(const Step& s, const Expr& square) {
  return square * s["beta2"] + s.gradient() * s.gradient() * s["rest2"];
}

Expr adam(const Step& s) {
  Expr square = square_after(s, s["square"]);
  if (s.has("peak")) square = maximum(square, s["peak"]);
  const Expr spread =
      call(fn::sqrt, {square}) / call(fn::sqrt, {s.bias_correction("log_beta2")}) + s["eps"];
  const Expr kept = s.has("shrink") ? s["self"] * (1 - s["lr"] * s["shrink"]) : s["self"];
  return kept - s["lr"] / s.bias_correction("log_beta1") * mean_after(s, s["mean"]) / spread;
}

Expr velocity_after(const Step& s) {
  return s.flag("is_first") ? s.gradient()
                            : s["self"] * s["momentum"] + s.gradient() * s["undamped"];
}

/// The velocity has had its step.
Expr sgd(const Step& s) {
  Expr direction = s.gradient();
  if (s.has("velocity"))
    direction = s.flag("nesterov") ? direction + s["velocity"] * s["momentum"] : s["velocity"];
  return s["self"] - direction * s["lr"];
}

Expr sum_after(const Step& s, const Expr& sum) { return sum + s.gradient() * s.gradient(); }

Expr adagrad(const Step& s) {
  const Expr rate = s["lr"] / (1 + (s["step"] - 1) * s["lr_decay"]);
  return s["self"] - rate * s.gradient() / (call(fn::sqrt, {sum_after(s, s["sum"])}) + s["eps"]);
}

}  // namespace

void define_optimizers(Registry& r) {
  // `decay` adds so much of the parameter to its gradient, and `shrink` is AdamW's decay.
  const auto def = [&](std::string_view name, std::string_view own, Expr (*formula)(const Step&)) {
    r.def(fmt::format(":pumice.{}_.default(self, ~grad, ~param, ~decay, ~maximize, grad_scale, "
                      "found_inf{}{})",
                      name, own.empty() ? "" : ", ", own),
          updating(formula));
  };
  def("adam_mean", "rest1", [](const Step& s) { return mean_after(s, s["self"]); });
  def("adam_square", "beta2, rest2", [](const Step& s) { return square_after(s, s["self"]); });
  def("adam_peak", "beta2, rest2, square",
      [](const Step& s) { return maximum(s["self"], square_after(s, s["square"])); });
  def("adam",
      "rest1, beta2, rest2, mean, square, peak, step, lr, shrink, log_beta1, log_beta2, eps", adam);
  def("sgd_velocity", "~momentum, ~undamped, is_first", velocity_after);
  def("sgd", "~momentum, velocity, ~nesterov, lr", sgd);
  def("unscale", "", [](const Step& s) { return s["self"] / s["grad_scale"]; });
  def("adagrad_sum", "", [](const Step& s) { return sum_after(s, s["self"]); });
  def("adagrad", "sum, step, lr, lr_decay, eps", adagrad);
}

}  // namespace pumice::ops
