// Losses whose decompositions would skip a check of the data.
#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The argument `reduction` is 0 for none, 1 for the mean and 2 for the sum.
Tensor reduced(const Call& c, const ElementAt& loss) {
  const Tensor x = c.self();
  const int64_t reduction = c.integer("reduction");
  if (reduction == 0) return c.builder().map(x.sizes(), x.dtype(), loss);
  const Reduction over(c.builder(), x.sizes(), axis_range(0, x.rank()), false);
  return over.finish(x.dtype(),
                     reduction == 1 ? over.mean(x.dtype(), loss) : over.sum(x.dtype(), loss));
}

Tensor binary_cross_entropy(const Call& c) {
  const Tensor x = c.self();
  const Tensor target = reshape(c.tensor("target"), x.sizes());
  if (!is_float(x.dtype()) || target.dtype() != x.dtype())
    fail("the input and the target must have one float type, not {} and {}", x.dtype(),
         target.dtype());
  const Tensor weight = c.has("weight") ? expand(c.tensor("weight"), x.sizes()) : Tensor();
  return reduced(c, [&](const Coords& at) {
    constexpr double kLeastLog = -100;
    const Expr p = x.at(at);
    const Expr y = target.at(at);
    const Expr valid = c.builder().checked(
        (p >= 0) & (p <= 1) & (y >= 0) & (y <= 1),
        "all elements of input should be between 0 and 1, and so should those of target");
    const Expr loss = (y - 1) * maximum(elementary(libm::log1p, {-p}), kLeastLog) -
                      y * maximum(elementary(libm::log, {p}), kLeastLog);
    return where(valid, c.has("weight") ? loss * cast(weight.at(at), loss->dtype) : loss,
                 number_like(0, loss));
  });
}

}  // namespace

void define_losses(Registry& r) {
  r.def("binary_cross_entropy(self, target, weight=None, reduction=1)", binary_cross_entropy);
}

}  // namespace pumice::ops
