#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "kernels/tiling.h"

namespace pumice::kernels {

double estimate(const Problem& p, const Tiling& t, const Capabilities& caps) {
  const bool matvec = t.kernel == Tiling::Kernel::Matvec;
  const double groups = static_cast<double>(
      p.batch * t.splits *
      (matvec ? ceil_div(std::max(p.m, p.n), t.n) : ceil_div(p.m, t.m) * ceil_div(p.n, t.n)));
  const double steps = static_cast<double>(ceil_div(ceil_div(p.k, t.splits), t.k));
  const double load = std::ceil(groups / caps.multiprocessors);
  const double rate = t.kernel == Tiling::Kernel::Portable || matvec ? 1.5e5 : 1.2e6;
  const double step = (t.m + t.n) * t.k * 2 / 8e4 + t.m * t.n * t.k / rate + 0.02;
  return load * (steps * step + t.m * t.n * t.slices / 2e4) +
         std::ceil(load / 4) * (0.6 + steps * 0.5 / t.stages) + (t.splits > 1 ? 3 : 0);
}

Tiling default_tiling(const Problem& problem, const Capabilities& caps) {
  const std::vector<Tiling> all = candidates(problem, caps);
  return std::ranges::min(all, {},
                          [&](const Tiling& tiling) { return estimate(problem, tiling, caps); });
}

}  // namespace pumice::kernels
