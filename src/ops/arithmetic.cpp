// Elementwise arithmetic, comparisons and selection.
#include "ops/families.h"

namespace pumice::ops {
namespace {

using Binary = Expr (*)(const Expr&, const Expr&);

Build promoted(Binary formula) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor("other")};
    const DType dtype = result_type(operands);
    return elementwise(operands, dtype, dtype, [&](const Exprs& x) { return formula(x[0], x[1]); });
  };
}

Build comparison(Binary formula) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor("other")};
    const DType dtype = result_type(operands);
    return elementwise(operands, dtype, DType::Bool, [&](const Exprs& x) {
      return formula(ir::cast(x[0], dtype), ir::cast(x[1], dtype));
    });
  };
}

/// self and other, the latter times alpha.
Build scaled(Binary formula) {
  return [=](const Call& c) {
    const std::vector operands{c.self(), c.tensor("other")};
    const DType dtype = result_type(operands);
    const Expr alpha = ir::cast(c.tensor("alpha").at({}), compute_type(dtype));
    return elementwise(operands, dtype, dtype,
                       [&](const Exprs& x) { return formula(x[0], x[1] * alpha); });
  };
}

Build same_type(const ir::Function& function) {
  return [&function](const Call& c) {
    const Tensor x = c.self();
    return elementwise({x}, x.dtype(), x.dtype(),
                       [&](const Exprs& v) { return ir::call(function, v); });
  };
}

Build floating(const ir::Function& function) {
  return [&function](const Call& c) {
    const DType dtype = to_float(c.self().dtype());
    return elementwise({c.self()}, dtype, dtype,
                       [&](const Exprs& v) { return ir::call(function, v); });
  };
}

Build rounding(const ir::Function& function) {
  return [&function](const Call& c) {
    return is_float(c.self().dtype()) ? same_type(function)(c) : clone(c.self());
  };
}

Tensor clamp(const Call& c) {
  std::vector operands{c.self()};
  for (const char* bound : {"min", "max"}) {
    if (c.has(bound)) operands.push_back(c.tensor(bound));
  }
  const DType dtype = result_type(operands);
  return elementwise(operands, dtype, dtype, [&](const Exprs& x) {
    const Expr raised = c.has("min") ? maximum(x[0], x[1]) : x[0];
    return c.has("max") ? minimum(raised, x.back()) : raised;
  });
}

Tensor choose(const Tensor& condition, const Tensor& yes, const Tensor& no, DType dtype) {
  Builder& builder = condition.builder();
  const Shape sizes = broadcast_shapes(builder, broadcast_shapes(builder, yes.sizes(), no.sizes()),
                                       condition.sizes());
  return builder.map(sizes, dtype, [&](const Coords& at) {
    const auto side = [&](const Tensor& x) {
      return ir::cast(x.broadcast_at(at), compute_type(dtype));
    };
    return where(ir::cast(condition.broadcast_at(at), DType::Bool), side(yes), side(no));
  });
}

}  // namespace

void define_arithmetic(Registry& r) {
  r.def("add.Tensor|Scalar(self, other, alpha=1)", scaled(ir::operator+));
  r.def("sub.Tensor|Scalar(self, other, alpha=1)", scaled(ir::operator-));
  r.def("mul.Tensor|Scalar(self, other)", promoted(ir::operator*));
  r.def("div.Tensor|Scalar(self, other)", [](const Call& c) {
    const std::vector operands{c.self(), c.tensor("other")};
    const DType dtype = to_float(result_type(operands));
    return elementwise(operands, dtype, dtype, [](const Exprs& x) { return x[0] / x[1]; });
  });
  r.def("minimum(self, other)", promoted(ir::minimum));
  r.def("maximum(self, other)", promoted(ir::maximum));
  r.def("bitwise_and.Tensor|Scalar(self, other)", promoted(ir::operator&));
  r.def("bitwise_or.Tensor|Scalar(self, other)", promoted(ir::operator|));
  r.def("bitwise_xor.Tensor|Scalar(self, other)", promoted(ir::operator^));

  r.def("eq.Tensor|Scalar(self, other)", comparison(ir::equal));
  r.def("ne.Tensor|Scalar(self, other)",
        comparison([](const Expr& a, const Expr& b) { return ~equal(a, b); }));
  r.def("lt.Tensor|Scalar(self, other)", comparison(ir::operator<));
  r.def("le.Tensor|Scalar(self, other)", comparison(ir::operator<=));
  r.def("gt.Tensor|Scalar(self, other)", comparison(ir::operator>));
  r.def("ge.Tensor|Scalar(self, other)", comparison(ir::operator>=));

  r.def("neg(self)", same_type(fn::neg));
  r.def("abs(self)", same_type(fn::abs));
  r.def("bitwise_not(self)", same_type(fn::bit_not));
  r.def("floor(self)", rounding(fn::floor));
  r.def("ceil(self)", rounding(fn::ceil));
  r.def("trunc(self)", rounding(fn::trunc));
  r.def("round(self)", rounding(fn::round));
  r.def("sqrt(self)", floating(fn::sqrt));
  r.def("rsqrt(self)", floating(fn::rsqrt));
  r.def("exp(self)", floating(fn::exp));
  r.def("log(self)", floating(fn::log));
  r.def("tanh(self)", floating(fn::tanh));
  r.def("erf(self)", floating(fn::erf));
  r.def("sigmoid(self)", floating(fn::sigmoid));

  r.def("clamp.default|Tensor(self, min=None, max=None)", clamp);
  r.def("clamp_min.default|Tensor(self, min)", clamp);
  r.def("clamp_max.default|Tensor(self, max)", clamp);
  r.def("where.self|ScalarSelf|ScalarOther|Scalar(condition, self, other)", [](const Call& c) {
    const std::vector sides{c.tensor("self"), c.tensor("other")};
    return choose(c.tensor("condition"), sides[0], sides[1], result_type(sides));
  });
  r.def("masked_fill.Scalar|Tensor(self, mask, value)", [](const Call& c) {
    return choose(c.tensor("mask"), c.tensor("value"), c.self(), c.self().dtype());
  });
}

}  // namespace pumice::ops
