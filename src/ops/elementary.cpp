// Roots, exponentials, logarithms, and circular and hyperbolic functions.
#include <numbers>

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Expr xlogy(const Expr& x, const Expr& y) {
  return where(equal(x, 0) & ~is_nan(y), number_like(0, x), x * call(libm::log, {y}));
}

Item logit(const Call& c) {
  const double margin = c.has("eps") ? c.real("eps") : -1;
  return floating([&](const Expr& x) {
    const Expr low = number_like(margin, x);
    const Expr p = margin < 0 ? x : where(x < low, low, minimum(x, 1 - low));
    return call(libm::log, {p / (1 - p)});
  })(c);
}

}  // namespace

void define_elementary(Registry& r) {
  const auto def = [&](std::string_view name, const ir::Function& function) {
    r.def(fmt::format("{}(self)", name),
          floating([&function](const Expr& x) { return call(function, {x}); }));
  };
  for (const ir::Function* function :
       {&fn::sqrt,    &fn::rsqrt,   &fn::tanh,    &fn::erf,     &fn::sigmoid, &libm::exp2,
        &libm::expm1, &libm::log2,  &libm::log10, &libm::log1p, &libm::sin,   &libm::cos,
        &libm::tan,   &libm::asin,  &libm::acos,  &libm::atan,  &libm::sinh,  &libm::cosh,
        &libm::asinh, &libm::acosh, &libm::atanh}) {
    def(function->name, *function);
  }
  def("exp", libm::exp);
  def("log", libm::log);
  for (const ir::Function* function : {&libm::atan2, &libm::logaddexp}) {
    r.def(fmt::format("{}(self, other)", function->name),
          promoted_to_float([=](const Expr& a, const Expr& b) { return call(*function, {a, b}); }));
  }
  r.def("hypot(self, other)", promoted_to_float(hypot));
  r.def("xlogy.Tensor|Scalar_Self|Scalar_Other(self, other)", promoted_to_float(xlogy));
  r.def("logit(self, eps=None)", logit);
  constexpr double kDegree = std::numbers::pi / 180;
  r.def("deg2rad(self)", floating([](const Expr& x) { return x * kDegree; }));
  r.def("rad2deg(self)", floating([](const Expr& x) { return x * (1 / kDegree); }));
}

}  // namespace pumice::ops
