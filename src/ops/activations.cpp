#include <numbers>

#include "ops/families.h"

namespace pumice::ops {
namespace {

template <typename Formula>
Build activation(Formula formula) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    return elementwise({x}, x.dtype(), x.dtype(), [&](const Exprs& v) { return formula(v[0], c); });
  };
}

// Written as choices, these pass NaN on and cost less than minimum() and maximum().
Expr at_least(const Expr& x, double low) { return where(x < low, ir::constant(low, x->dtype), x); }
Expr at_most(const Expr& x, double high) {
  return where(x > high, ir::constant(high, x->dtype), x);
}

Expr sigmoid(const Expr& x) { return ir::call(fn::sigmoid, {x}); }
Expr hard_sigmoid(const Expr& x) { return at_most(at_least(x + 3, 0), 6) * (1.0 / 6); }

Expr gelu(const Expr& x, const Call& c) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const std::string& form = c.text("approximate");
  if (form == "none") return x * 0.5 * (1 + ir::call(fn::erf, {x * (1 / sqrt2)}));
  if (form != "tanh") fail("approximate must be 'none' or 'tanh', not '{}'", form);
  // (1 + tanh(y)) / 2 is sigmoid(2 * y).
  return x * sigmoid((2 * sqrt2 * inv_sqrtpi) * (x + 0.044715 * x * x * x));
}

Tensor dropout(const Call& c) {
  const double probability = c.real("p");
  if (c.flag("train") && probability != 0) {
    unsupported("dropout is active; call model.eval() before exporting");
  }
  return c.self();
}

}  // namespace

void define_activations(Registry& r) {
  r.def("relu(self)", activation([](const Expr& x, const Call&) { return at_least(x, 0); }));
  r.def("relu6(self)",
        activation([](const Expr& x, const Call&) { return at_most(at_least(x, 0), 6); }));
  r.def("hardtanh(self, min_val=-1, max_val=1)", activation([](const Expr& x, const Call& c) {
          return at_most(at_least(x, c.real("min_val")), c.real("max_val"));
        }));
  r.def("leaky_relu(self, negative_slope=0.01)", activation([](const Expr& x, const Call& c) {
          return where(x > 0, x, x * c.real("negative_slope"));
        }));
  r.def("hardsigmoid(self)",
        activation([](const Expr& x, const Call&) { return hard_sigmoid(x); }));
  r.def("hardswish(self)",
        activation([](const Expr& x, const Call&) { return x * hard_sigmoid(x); }));
  r.def("silu(self)", activation([](const Expr& x, const Call&) { return x * sigmoid(x); }));
  r.def("gelu(self, approximate='none')", activation(gelu));
  r.def("dropout(input, p, train)", dropout);
  r.def("feature_dropout(input, p, train)", dropout);
}

}  // namespace pumice::ops
