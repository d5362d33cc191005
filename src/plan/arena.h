#pragma once

#include <span>
#include <vector>

#include "plan/plan.h"

namespace pumice::plan {

/// Memory that is needed from the stage `first` to the stage `last`, both included.
struct Lifetime {
  Region need;
  int first = 0;
  int last = 0;
};

/// Gives each lifetime a place that no lifetime at the same stage shares, in regions that are
/// added to `regions`. Buffers hold up to `region_bytes`, with offsets aligned to `alignment`.
std::vector<Place> pack_lifetimes(std::span<const Lifetime> lifetimes, int64_t alignment,
                                  int64_t region_bytes, std::vector<Region>& regions);

/// The most bytes that are needed at any one stage.
int64_t peak_bytes(std::span<const Lifetime> lifetimes);

}  // namespace pumice::plan
