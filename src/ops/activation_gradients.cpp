// The gradients of the common activations, each as one pass over memory.
#include <numbers>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// `formula` gets the gradient of the result, and the element of the argument `saved`.
template <typename Formula>
Build gradient(const char* saved, Formula formula) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor(saved)};
    const DType dtype = result_type(operands);
    return elementwise(operands, dtype, dtype,
                       [&](const Exprs& v) { return formula(v[0], v[1], c); });
  };
}

Expr unless(const Expr& condition, const Expr& x) { return where(condition, number_like(0, x), x); }

Expr of_gelu(const Expr& given, const Expr& x, const Call& c) {
  const std::string& form = c.text("approximate");
  if (form == "none")
    return given *
           (call(fn::normal_cdf, {x}) + x * call(fn::exp, {x * x * -0.5}) * (inv_sqrtpi / sqrt2));
  if (form != "tanh") fail("approximate must be 'none' or 'tanh', not '{}'", form);
  constexpr double kSteepness = 2 * sqrt2 * inv_sqrtpi;
  const Expr gate = sigmoid(kSteepness * (x + 0.044715 * x * x * x));
  return given * (gate + x * gate * (1 - gate) * kSteepness * (1 + 3 * 0.044715 * x * x));
}

Expr of_elu(const Expr& given, const Expr& x, const Call& c) {
  const double depth = c.real("alpha") * c.real("scale");
  const Expr slope =
      c.flag("is_result") ? x + depth : call(fn::exp, {x * c.real("input_scale")}) * depth;
  return given * where(x <= 0, slope * c.real("input_scale"), number_like(c.real("scale"), x));
}

Expr of_leaky_relu(const Expr& given, const Expr& x, const Call& c) {
  if (c.flag("self_is_result") && c.real("negative_slope") < 0)
    fail("the gradient of leaky_relu_ needs a slope that is not negative");
  return where(x > 0, given, given * c.real("negative_slope"));
}

}  // namespace

void define_activation_gradients(Registry& r) {
  const auto def = [&](const char* signature, const char* saved, auto formula) {
    r.def(signature, gradient(saved, formula));
  };
  def("threshold_backward(grad_output, self, threshold)", "self",
      [](const Expr& given, const Expr& x, const Call& c) {
        return unless(x <= scalar(c, "threshold", x->dtype), given);
      });
  def("hardtanh_backward(grad_output, self, min_val, max_val)", "self",
      [](const Expr& given, const Expr& x, const Call& c) {
        return unless((x <= c.real("min_val")) | (x >= c.real("max_val")), given);
      });
  def("sigmoid_backward(grad_output, output)", "output",
      [](const Expr& given, const Expr& y, const Call&) { return given * (1 - y) * y; });
  def("tanh_backward(grad_output, output)", "output",
      [](const Expr& given, const Expr& y, const Call&) { return given * (1 - y * y); });
  def("silu_backward(grad_output, self)", "self",
      [](const Expr& given, const Expr& x, const Call&) {
        return given * sigmoid(x) * (1 + x * (1 - sigmoid(x)));
      });
  def("hardsigmoid_backward(grad_output, self)", "self",
      [](const Expr& given, const Expr& x, const Call&) {
        return unless(~((x > -3) & (x < 3)), given * (1.0 / 6));
      });
  def("hardswish_backward(grad_output, self)", "self",
      [](const Expr& given, const Expr& x, const Call&) {
        return unless(x <= -3, where(x < 3, given * (x * (1.0 / 3) + 0.5), given));
      });
  def("gelu_backward(grad_output, self, approximate='none')", "self", of_gelu);
  def("elu_backward(grad_output, alpha, scale, input_scale, is_result, self_or_result)",
      "self_or_result", of_elu);
  def("leaky_relu_backward(grad_output, self, negative_slope, self_is_result)", "self",
      of_leaky_relu);
  def("native_dropout_backward(grad_output, mask, scale)", "mask",
      [](const Expr& given, const Expr& kept, const Call& c) {
        return given * (kept * scalar(c, "scale", given->dtype));
      });
}

}  // namespace pumice::ops
