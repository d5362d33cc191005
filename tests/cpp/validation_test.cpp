// Every GPU test relies on the validation layer. This shows that it is really watching.
#include <gtest/gtest.h>

#include "api/impl.h"
#include "invented_gpus.h"
#include "runtime/run.h"

namespace pumice::testing {
namespace {

void run_two_dependent_dispatches(bool with_barrier) {
  gpu::Gpu& gpu = gpu_of(Device::open());
  GraphMaker maker;
  const ops::Tensor sums = maker.call("cumsum.default", {maker.input({64}), ir::Index(0)});
  plan::Plan plan = maker.plan(maker.call("cumsum.default", {sums, ir::Index(0)}), gpu.caps());
  ASSERT_EQ(plan.steps.size(), 2);
  ASSERT_TRUE(plan.steps[1].barrier);
  plan.steps[1].barrier = with_barrier;
  runtime::Executable executable(gpu, std::move(plan));
  std::vector<gpu::ResourcePtr> buffers;
  executable.bind({}, buffers);
  gpu.stream().wait(runtime::Run(gpu, executable, {}).finish(executable.record({})));
}

TEST(Validation, IsSilentWithThePlannedBarriers) {
  EXPECT_NO_THROW(run_two_dependent_dispatches(true));
}

TEST(Validation, ReportsABarrierLeftOut) {
  try {
    run_two_dependent_dispatches(false);
    FAIL() << "no hazard was reported; is PUMICE_VALIDATE set?";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("READ_AFTER_WRITE"), std::string::npos)
        << error.what();
  }
}

}  // namespace
}  // namespace pumice::testing
