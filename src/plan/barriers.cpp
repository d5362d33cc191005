#include <algorithm>

#include "plan/plan.h"

namespace pumice::plan {

void place_barriers(std::span<Step> steps) {
  // A longer run gains nothing, and the search through it would make planning quadratic.
  constexpr std::size_t kLongestRun = 512;
  std::vector<Binding> pending;
  const auto conflicts = [&](const Binding& next) {
    return std::ranges::any_of(pending, [&](const Binding& earlier) {
      return (next.writes || earlier.writes) && !(next.shared_status && earlier.shared_status) &&
             next.place.overlaps(earlier.place);
    });
  };
  for (Step& step : steps) {
    const std::vector<Binding>& bindings = step.dispatch.bindings;
    step.barrier = pending.size() > kLongestRun || std::ranges::any_of(bindings, conflicts);
    if (step.barrier) pending.clear();
    pending.insert(pending.end(), bindings.begin(), bindings.end());
  }
}

}  // namespace pumice::plan
