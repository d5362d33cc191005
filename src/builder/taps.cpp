#include "builder/taps.h"

#include "builder/common.h"

namespace pumice::ops {

constexpr double kSharpness = -0.75;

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

Expr interpolate_slope(const Tensor& x, const Coords& leading, std::vector<Taps> taps, int axis) {
  for (Tap& tap : taps.at(axis)) tap.weight = tap.slope;
  return interpolate(x, leading, taps);
}

Tap tap_at(const Taps& taps, const Index& which, const Index& size) {
  Tap chosen = taps.back();
  Expr position = from_index(chosen.position);
  for (int i = count(taps) - 2; i >= 0; --i) {
    const Expr is_it = ir::less(which, i + 1);
    position = where(is_it, from_index(taps[i].position), position);
    chosen.weight = where(is_it, taps[i].weight, chosen.weight);
    chosen.exists = where(is_it, taps[i].exists, chosen.exists);
  }
  chosen.position = ir::to_index(position, size);
  return chosen;
}

Taps linear_taps(const Expr& pixel, const Index& size) {
  const Expr below = call(fn::floor, {pixel});
  const auto tap = [&](const Expr& at, const Expr& weight, double slope) {
    return Tap{ir::to_index(at, size), weight, (at >= 0) & (at < from_index(size, at->dtype)),
               constant(slope, at->dtype)};
  };
  return {tap(below, 1 - (pixel - below), -1), tap(below + 1, pixel - below, 1)};
}

Expr cubic_near(const Expr& distance, double a) {
  return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
}

Expr cubic_far(const Expr& distance, double a) {
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

std::array<Expr, 4> cubic_weights(const Expr& fraction) {
  return {cubic_far(fraction + 1, kSharpness), cubic_near(fraction, kSharpness),
          cubic_near(1 - fraction, kSharpness), cubic_far(2 - fraction, kSharpness)};
}

std::array<Expr, 4> cubic_slopes(const Expr& fraction) {
  const auto near = [](const Expr& d) {
    return (d * (3 * (kSharpness + 2)) - 2 * (kSharpness + 3)) * d;
  };
  const auto far = [](const Expr& d) {
    return (d * (3 * kSharpness) - 10 * kSharpness) * d + 8 * kSharpness;
  };
  return {far(fraction + 1), near(fraction), -near(1 - fraction), -far(2 - fraction)};
}

}  // namespace pumice::ops
