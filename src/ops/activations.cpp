#include <numbers>

#include "builder/formulas.h"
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
Expr at_least(const Expr& x, double low) { return where(x < low, constant(low, x->dtype), x); }
Expr at_most(const Expr& x, double high) { return where(x > high, constant(high, x->dtype), x); }

Expr hard_sigmoid(const Expr& x) { return at_most(at_least(x + 3, 0), 6) * (1.0 / 6); }

Expr gelu(const Expr& x, const Call& c) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const std::string& form = c.text("approximate");
  if (form == "none") return x * call(fn::normal_cdf, {x});
  if (form != "tanh") fail("approximate must be 'none' or 'tanh', not '{}'", form);
  // (1 + tanh(y)) / 2 is sigmoid(2 * y).
  return x * sigmoid((2 * sqrt2 * inv_sqrtpi) * (x + 0.044715 * x * x * x));
}

Expr softplus(const Expr& x) { return call(libm::log1p, {call(libm::exp, {x})}); }

Expr elu(const Expr& x, double alpha, double scale, double input_scale) {
  return where(x > 0, x * scale, call(libm::expm1, {x * input_scale}) * (alpha * scale));
}

Expr log_sigmoid(const Expr& x, const Call& /*unused*/) {
  return at_most(x, 0) - softplus(-magnitude(x));
}

Expr threshold(const Expr& x, const Call& c) {
  return where(x <= scalar(c, "threshold", x->dtype), scalar(c, "value", x->dtype), x);
}

/// Whether `x` lies within lambd of zero, with that bound in the tensor's own type.
Expr is_shrunk(const Expr& x, const Call& c) {
  return magnitude(x) <= cast(scalar(c, "lambd", x->dtype), c.self().dtype());
}

Tensor glu(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  const Index half = x.size(axis) / 2;
  c.builder().require_le(x.size(axis), 2 * half, "the size to halve is odd");
  return elementwise({narrow(x, axis, 0, half), narrow(x, axis, half, half)}, x.dtype(), x.dtype(),
                     [](const Exprs& v) { return v[0] * sigmoid(v[1]); });
}

Tensor leaky(const Tensor& x, const Tensor& slopes) {
  return elementwise({x, slopes}, x.dtype(), x.dtype(),
                     [](const Exprs& v) { return where(v[0] > 0, v[0], v[0] * v[1]); });
}

/// There is one slope, or one for each channel.
Tensor prelu(const Call& c) {
  const Tensor slopes = c.tensor("weight");
  Shape sizes(c.self().rank(), 1);
  if (sizes.size() > 1) sizes[1] = slopes.numel();
  return leaky(c.self(), reshape(slopes, sizes));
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
  r.def("elu(self, alpha=1, scale=1, input_scale=1)", activation([](const Expr& x, const Call& c) {
          return elu(x, c.real("alpha"), c.real("scale"), c.real("input_scale"));
        }));
  r.def("celu(self, alpha=1.0)", activation([](const Expr& x, const Call& c) {
          return elu(x, c.real("alpha"), 1, 1 / c.real("alpha"));
        }));
  r.def("selu(self)", activation([](const Expr& x, const Call&) {
          return elu(x, 1.6732632423543772, 1.0507009873554805, 1);
        }));
  r.def("softplus(self, beta=1, threshold=20)", activation([](const Expr& x, const Call& c) {
          const Expr steep = x * c.real("beta");
          return where(steep > c.real("threshold"), x, softplus(steep) / c.real("beta"));
        }));
  r.def("mish(self)",
        activation([](const Expr& x, const Call&) { return x * call(fn::tanh, {softplus(x)}); }));
  r.def("log_sigmoid(self)", activation(log_sigmoid));
  r.def("threshold(self, threshold, value)", activation(threshold));
  r.def("hardshrink(self, lambd=0.5)", activation([](const Expr& x, const Call& c) {
          return where(is_shrunk(x, c), number_like(0, x), x);
        }));
  r.def("softshrink(self, lambd=0.5)", activation([](const Expr& x, const Call& c) {
          const Expr amount = cast(scalar(c, "lambd", x->dtype), c.self().dtype());
          return where(is_shrunk(x, c), number_like(0, x), x - copy_sign(amount, x));
        }));
  r.def("glu(self, dim=-1)", glu);
  r.def("prelu(self, weight)", prelu);
  r.def("_prelu_kernel(self, weight)",
        [](const Call& c) { return leaky(c.self(), c.tensor("weight")); });
}

}  // namespace pumice::ops
