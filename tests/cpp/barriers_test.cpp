// Validation misses write-after-write, so the barrier planner is tested on its own too.
#include <gtest/gtest.h>

#include <random>

#include "plan/plan.h"

namespace pumice::plan {
namespace {

Binding reads(int64_t offset, int64_t bytes, int region = 0) {
  return {.place = {region, offset, bytes}};
}
Binding writes(int64_t offset, int64_t bytes, int region = 0) {
  return {.place = {region, offset, bytes}, .writes = true};
}

std::vector<bool> barriers(const std::vector<std::vector<Binding>>& dispatches) {
  std::vector<Step> steps;
  for (const auto& bindings : dispatches) steps.push_back({.dispatch = {.bindings = bindings}});
  place_barriers(steps);
  std::vector<bool> placed;
  for (const Step& step : steps) placed.push_back(step.barrier);
  return placed;
}

TEST(Barriers, SeparateEachKindOfHazard) {
  EXPECT_TRUE(barriers({{writes(0, 64)}, {reads(48, 64)}})[1]);
  EXPECT_TRUE(barriers({{reads(0, 64)}, {writes(48, 64)}})[1]);
  EXPECT_TRUE(barriers({{writes(0, 64)}, {writes(48, 64)}})[1]);
}

TEST(Barriers, LeaveIndependentWorkTogether) {
  EXPECT_FALSE(barriers({{reads(0, 64)}, {reads(0, 64)}})[1]);
  EXPECT_FALSE(barriers({{writes(0, 64)}, {reads(64, 64)}})[1]);
  EXPECT_FALSE(barriers({{writes(0, 64, 0)}, {reads(0, 64, 1)}})[1]);
  EXPECT_EQ(barriers({{writes(0, 16)}, {writes(16, 16)}, {reads(0, 16)}, {reads(16, 16)}}),
            (std::vector{false, false, true, false}));
}

TEST(Barriers, CoverEveryConflictInRandomSequences) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::vector<Binding>> dispatches(20);
    for (auto& bindings : dispatches)
      bindings = {reads(below(400), 1 + below(40)), writes(below(400), 1 + below(40))};
    const std::vector<bool> placed = barriers(dispatches);
    for (int later = 1; later < count(dispatches); ++later) {
      for (int earlier = later - 1; earlier >= 0 && !placed[earlier + 1]; --earlier) {
        EXPECT_FALSE(dispatches[earlier][1].place.overlaps(dispatches[later][0].place));
        EXPECT_FALSE(dispatches[earlier][1].place.overlaps(dispatches[later][1].place));
        EXPECT_FALSE(dispatches[earlier][0].place.overlaps(dispatches[later][1].place));
      }
    }
  }
}

}  // namespace
}  // namespace pumice::plan
