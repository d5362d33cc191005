#include <algorithm>
#include <utility>

#include "plan/plan.h"

namespace pumice::plan {

void place_barriers(std::span<Step> steps) {
  // A longer run gains nothing, and the search through it would make planning quadratic.
  constexpr std::size_t kLongestRun = 512;
  std::vector<Binding> pending;
  const auto conflicts = [&](const Binding& next) {
    return std::ranges::any_of(pending, [&](const Binding& earlier) {
      const bool side_by_side =
          (next.shared_status && earlier.shared_status) ||
          (next.writes_part && earlier.writes_part && next.exchanges == earlier.exchanges);
      return (next.writes || earlier.writes) && !side_by_side && next.place.overlaps(earlier.place);
    });
  };
  int loop = -1;
  for (Step& step : steps) {
    const std::vector<Binding>& bindings = step.dispatch.bindings;
    // The first step of a loop also follows the last.
    const bool starts_loop = std::exchange(loop, step.loop) != step.loop && step.loop >= 0;
    step.barrier =
        starts_loop || pending.size() > kLongestRun || std::ranges::any_of(bindings, conflicts);
    if (step.barrier) pending.clear();
    pending.insert(pending.end(), bindings.begin(), bindings.end());
  }
}

}  // namespace pumice::plan
