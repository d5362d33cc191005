#include <gtest/gtest.h>

#include <random>

#include "plan/plan.h"

namespace pumice::plan {
namespace {

TEST(Arena, ReusesMemoryAlongAChain) {
  std::vector<Lifetime> chain;
  for (int stage = 0; stage < 50; ++stage) chain.push_back({{1024}, stage, stage + 1});
  std::vector<Region> regions;
  pack_lifetimes(chain, 256, 1 << 20, regions);
  ASSERT_EQ(regions.size(), 1);
  EXPECT_EQ(regions[0].bytes, 2048);
  EXPECT_EQ(peak_bytes(chain), 2048);
}

TEST(Arena, NeverOverlapsWhatIsAliveTogether) {
  std::mt19937 random(3);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  constexpr int64_t kRegionBytes = 8192;
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<Lifetime> lifetimes(40);
    for (Lifetime& lifetime : lifetimes) {
      const int first = below(20);
      lifetime = {{16LL * (1 + below(200))}, first, first + below(6)};
    }
    std::vector<Region> regions;
    const std::vector<Place> places = pack_lifetimes(lifetimes, 256, kRegionBytes, regions);
    for (int i = 0; i < count(places); ++i) {
      EXPECT_EQ(places[i].offset % 256, 0);
      EXPECT_LE(places[i].end(), std::min(regions.at(places[i].region).bytes, kRegionBytes));
      for (int j = 0; j < i; ++j) {
        const bool together =
            lifetimes[i].first <= lifetimes[j].last && lifetimes[j].first <= lifetimes[i].last;
        EXPECT_FALSE(together && places[i].overlaps(places[j]));
      }
    }
  }
}

}  // namespace
}  // namespace pumice::plan
