// No submission may outlast a watchdog on a slow GPU.
#include <gtest/gtest.h>

#include "api/impl.h"
#include "check/solve.h"
#include "invented_gpus.h"
#include "runtime/loading.h"
#include "runtime/run.h"

namespace pumice::testing {
namespace {

/// A device of its own, which takes little work at a time.
class SlowDevice : public ::testing::Test {
 protected:
  SlowDevice() {
    Capabilities caps = gpu_.caps();
    caps.flops_per_submission = kMostWork;
    caps.workgroups_per_axis = 7;
    caps.multiprocessors = 1;
    gpu_.narrow_to(caps);
  }

  /// The number of submissions that `work` makes.
  template <typename Work>
  std::uint64_t submissions(const Work& work) {
    const gpu::Ticket before = gpu_.stream().wait_idle();
    work();
    return gpu_.stream().wait_idle() - before;
  }

  static constexpr double kMostWork = 4e5;
  gpu::Gpu gpu_{Device::open().info().index};
};

TEST_F(SlowDevice, RunsOneDispatchInSeveralSubmissions) {
  for (const check::Exercise& exercise :
       {check::matmul(1, DType::Float32, 520, 100, 32),
        check::matmul(2, DType::Float32, 200, 130, 32), check::row_sums(3, 300, 200)}) {
    const compile::Specialized posed = check::pose(exercise, gpu_.caps());
    const plan::Plan plan = posed.plan();
    const codegen::Dispatch& dispatch = plan.steps.at(0).dispatch;
    // A workgroup is never split.
    const auto least = static_cast<std::uint64_t>(
        std::min(dispatch.work / kMostWork, static_cast<double>(dispatch.groups.value())));
    ASSERT_GE(least, 4) << exercise.name;
    std::vector<double> result;
    EXPECT_GE(submissions([&] { result = check::solve(gpu_, exercise, posed, plan); }), least);
    EXPECT_EQ(std::ranges::count(check::mistakes(exercise, result), true), 0) << exercise.name;

    runtime::Executable executable(gpu_, plan);
    std::vector<gpu::ResourcePtr> arena;
    executable.bind({}, arena);
    EXPECT_GE(submissions([&] { runtime::Run(gpu_, executable, {}).time(); }), least);
    EXPECT_GE(submissions([&] { executable.enqueue({}, {}); }), least);
    EXPECT_GE(submissions([&] { runtime::run_once(gpu_, executable); }), least);
  }
}

TEST_F(SlowDevice, RunsInPiecesWhatTheDriverHasCompiledWhole) {
  const check::Exercise exercise = check::row_sums(4, 300, 200);
  std::vector<std::string> shaders;
  for (const double most_work : {1e12, kMostWork}) {
    Capabilities caps = gpu_.caps();
    caps.flops_per_submission = most_work;
    const compile::Specialized posed = check::pose(exercise, caps);
    const plan::Plan plan = posed.plan();
    shaders.push_back(plan.steps.at(0).dispatch.shader.glsl);
    const std::vector<double> result = check::solve(gpu_, exercise, posed, plan);
    EXPECT_EQ(std::ranges::count(check::mistakes(exercise, result), true), 0) << most_work;
  }
  EXPECT_TRUE(shaders[0] != shaders[1]) << "a driver's cache could take one for the other";
}

TEST(Work, CountsEveryRoundOfAReduction) {
  GraphMaker maker;
  const ops::Tensor x = maker.input({4000, 1000});
  const plan::Plan plan = maker.plan(maker.call("cdist.default", {x, x, 1.0}), desktop(32, false));
  EXPECT_GE(plan.steps.back().dispatch.work, 3 * 4000.0 * 4000 * 1000);
  EXPECT_GE(plan.steps.back().dispatch.first_group_word, 0);
}

}  // namespace
}  // namespace pumice::testing
