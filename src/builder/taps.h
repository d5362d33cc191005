// Interpolation as a weighted sum of a few neighbours along each axis.
#pragma once

#include <array>
#include <vector>

#include "builder/builder.h"

namespace pumice::ops {

struct Tap {
  Index position;
  Expr weight;
  Expr exists = ir::boolean(true);  ///< where it does not, the element is taken as zero
  Expr slope = {};                  ///< of the weight, as the sampled position moves; for gradients
};
using Taps = std::vector<Tap>;

/// `x` at the coordinates `leading`, interpolated along one further axis for each entry of `taps`.
Expr interpolate(const Tensor& x, const Coords& leading, const std::vector<Taps>& taps,
                 const Expr& exists = ir::boolean(true));

/// The derivative of that by the position along one of those axes.
Expr interpolate_slope(const Tensor& x, const Coords& leading, std::vector<Taps> taps, int axis);

/// The `which`-th of the taps, for a loop over them.
Tap tap_at(const Taps& taps, const Index& which, const Index& size);

/// The two neighbours of a position in pixels.
Taps linear_taps(const Expr& pixel, const Index& size);

/// Keys' cubic kernel with the parameter `a`, at a distance of up to 1, and of 1 to 2.
Expr cubic_near(const Expr& distance, double a);
Expr cubic_far(const Expr& distance, double a);

/// For the four neighbours of a point that lies `fraction` beyond the second of them.
std::array<Expr, 4> cubic_weights(const Expr& fraction);
/// Their derivatives.
std::array<Expr, 4> cubic_slopes(const Expr& fraction);

}  // namespace pumice::ops
