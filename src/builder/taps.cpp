#include "builder/taps.h"

#include "builder/common.h"

namespace pumice::ops {

Expr interpolate(const Tensor& x, const Coords& leading, const std::vector<Taps>& taps,
                 const Expr& exists) {
  if (taps.empty()) return guard(exists, x.at(leading), constant(0, x.dtype()));
  Expr total;
  for (const Tap& tap : taps[0]) {
    const Expr term = interpolate(x, joined(leading, {tap.position}),
                                  {taps.begin() + 1, taps.end()}, exists & tap.exists) *
                      tap.weight;
    total = total ? total + term : term;
  }
  return total;
}

Expr cubic_near(const Expr& distance, double a) {
  return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
}

Expr cubic_far(const Expr& distance, double a) {
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

std::array<Expr, 4> cubic_weights(const Expr& fraction) {
  constexpr double kSharpness = -0.75;
  return {cubic_far(fraction + 1, kSharpness), cubic_near(fraction, kSharpness),
          cubic_near(1 - fraction, kSharpness), cubic_far(2 - fraction, kSharpness)};
}

}  // namespace pumice::ops
