#include <algorithm>
#include <numeric>

#include "plan/plan.h"

namespace pumice::plan {
namespace {

int stage_count(std::span<const Lifetime> lifetimes) {
  return lifetimes.empty() ? 0 : std::ranges::max(lifetimes, {}, &Lifetime::last).last + 1;
}

/// The lowest offset in `region` at which `bytes` fit between the places in `taken`, which are
/// sorted.
int64_t first_gap(const std::vector<Place>& taken, int region, int64_t bytes, int64_t alignment) {
  int64_t offset = 0;
  for (const Place& place : taken) {
    if (place.region != region) continue;
    if (offset + bytes <= place.offset) break;
    offset = std::max(offset, round_up(place.end(), alignment));
  }
  return offset;
}

}  // namespace

std::vector<Place> pack_lifetimes(std::span<const Lifetime> lifetimes, int64_t alignment,
                                  int64_t region_bytes, std::vector<Region>& regions) {
  // The largest go first, and the smaller ones fill the gaps that they leave.
  std::vector<int> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int i) { return lifetimes[i].need.bytes; });

  const int first_region = count(regions);
  std::vector<Place> places(lifetimes.size());
  std::vector<std::vector<int>> by_stage(stage_count(lifetimes));
  std::vector<std::vector<int>> by_start(by_stage.size());
  for (const int i : order) {
    const auto& [need, first, last] = lifetimes[i];
    std::vector<Place> taken;
    for (int stage = first; stage <= last; ++stage) {
      for (const int other : (stage == first ? by_stage : by_start)[stage])
        taken.push_back(places[other]);
      by_stage[stage].push_back(i);
    }
    by_start[first].push_back(i);
    std::ranges::sort(taken, {}, &Place::offset);

    const bool buffer = !need.is_image();
    Place& place = places[i] = {first_region, 0, need.bytes};
    for (; place.region < count(regions); ++place.region) {
      const Region& region = regions[place.region];
      if (buffer ? region.kind != need.kind : region != need) continue;
      place.offset = first_gap(taken, place.region, need.bytes, alignment);
      if (place.end() <= (buffer ? region_bytes : need.bytes)) break;
    }
    if (place.region == count(regions)) {
      place.offset = 0;
      regions.push_back(need);
    }
    regions[place.region].bytes = std::max(regions[place.region].bytes, place.end());
  }
  return places;
}

int64_t peak_bytes(std::span<const Lifetime> lifetimes) {
  std::vector<int64_t> change(stage_count(lifetimes) + 1);
  for (const auto& [need, first, last] : lifetimes) {
    change[first] += need.bytes;
    change[last + 1] -= need.bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

}  // namespace pumice::plan
