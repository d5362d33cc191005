// Tilings that a software driver is never given by default, and the tuner's check of them.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "api/impl.h"
#include "invented_gpus.h"
#include "runtime/tuner.h"

namespace pumice::testing {
namespace {

using kernels::Tiling;

class Trials : public ::testing::Test {
 protected:
  Trials() { multiply(37, 44, 200); }

  void multiply(int64_t m, int64_t n, int64_t k) {
    GraphMaker maker;
    stage_ = maker.specialized(
        maker.call("linear.default", {maker.input({m, k}), maker.input({n, k})}), gpu_.caps());
    allow_halves(false);
  }

  void allow_halves(bool allowed) {
    for (ir::Value& value : stage_.graph.values)
      if (value.precision() != nullptr)
        value.precision()->narrowed = allowed ? std::optional(DType::Float16) : std::nullopt;
  }

  /// Those with little code.
  std::vector<Tiling> tilings(int buffers) const {
    std::vector<Tiling> all = kernels::candidates(problem(), masked(gpu_.caps(), "large-gpu"));
    std::erase_if(all, [&](const Tiling& t) {
      const bool is_large = t.stages > 2 || t.m * t.n > 2048 || t.k > 32 || t.threads > 128;
      // Fragments have no small tiles, and only drivers that compile quickly run them.
      return t.buffers != buffers || (is_large && t.kernel != Tiling::Kernel::Fragments);
    });
    return all;
  }

  bool is_right(const Tiling& tiling) {
    std::vector<gpu::ResourcePtr> arena;
    return runtime::Trial(gpu_, subject_, {{problem(), tiling}}).check(arena).contains(problem());
  }

 private:
  kernels::Problem problem() const { return runtime::matmuls_of(subject_).begin()->first; }

  Device device_ = Device::open();
  gpu::Gpu& gpu_ = gpu_of(device_);
  compile::Specialized stage_;
  compile::Symbols symbols_;
  runtime::Subject subject_{stage_, {}, symbols_};
};

TEST_F(Trials, FindDoubleBuffersRight) {
  std::mt19937 random(1);
  for (const bool half : {false, true, false, true}) {
    allow_halves(half);
    const std::vector<Tiling> all = tilings(2);
    ASSERT_FALSE(all.empty());
    const Tiling& tiling = all.at(random() % all.size());
    EXPECT_TRUE(is_right(tiling)) << tiling.describe();
  }
}

TEST_F(Trials, FindEachDepthOfTheNarrowTilesRight) {
  std::set<std::pair<int, int>> tried;
  for (const int64_t columns : {3, 7}) {
    multiply(300, columns, 50);
    for (const Tiling& tiling : tilings(1)) {
      if (tiling.kernel == Tiling::Kernel::Matvec || !tried.emplace(tiling.n, tiling.k).second)
        continue;
      EXPECT_TRUE(is_right(tiling)) << tiling.describe();
    }
  }
  EXPECT_EQ(tried.size(), 6);
}

TEST_F(Trials, FindOutATilingThatSkipsPartOfK) {
  // Three slices leave one of the four packs of each step to none.
  Tiling tiling{Tiling::Kernel::Portable, 96, 32, 16, 16, 4, 4, 3};
  EXPECT_FALSE(is_right(tiling));
  tiling.slices = 4;
  tiling.threads = 128;
  EXPECT_TRUE(is_right(tiling));
}

}  // namespace
}  // namespace pumice::testing
