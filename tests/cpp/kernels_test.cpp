// Policy and shaders for GPUs that CI does not have.
#include <gtest/gtest.h>

#include <random>

#include "invented_gpus.h"
#include "vk/fragments.h"
#include "vk/glsl.h"

namespace pumice::testing {
namespace {

using ir::Index;
using kernels::Problem;
using kernels::Tiling;

std::vector<Capabilities> gpus() { return {Capabilities{}, desktop(32, true), desktop(64, false)}; }

ops::Tensor small_network(GraphMaker& maker) {
  const ops::Tensor x =
      maker.call("conv2d.default", {maker.input({1, 3, 40, 40}), maker.weight({256, 3, 3, 3})});
  const ops::Tensor y =
      maker.call("conv2d.default", {x, maker.weight({256, 256, 1, 1}), maker.weight({256})});
  const ops::Tensor z =
      maker.call("conv2d.default", {y, maker.weight({64, 256, 3, 3}), {}, Index(2), Index(1)});
  const ops::Tensor tokens = ops::reshape(ops::permute(z, {0, 2, 3, 1}), {1, 361, 64});
  const ops::Tensor mixed =
      maker.call("scaled_dot_product_attention.default", {tokens, tokens, tokens});
  return maker.call("linear.default",
                    {maker.call("mean.dim", {mixed, Index(1)}), maker.weight({10, 64})});
}

TEST(Kernels, CompileAndKeepWithinLimitsForRandomTilings) {
  std::mt19937 random(2);
  const auto any = [&](const Problem& problem, const Capabilities& caps) {
    const std::vector<Tiling> all = kernels::candidates(problem, caps);
    return all.at(random() % all.size());
  };
  GraphMaker maker;
  const ops::Tensor output = small_network(maker);
  for (const Capabilities& caps : gpus()) {
    for (int trial = 0; trial < 15; ++trial) {
      for (const plan::Step& step : maker.plan(output, caps, any).steps) {
        const ShaderSource& shader = step.dispatch.shader;
        SCOPED_TRACE(step.dispatch.label);
        EXPECT_LE(count(shader.descriptors), caps.storage_buffers);
        EXPECT_LE(static_cast<int>(shader.specialization.at(0)), caps.invocations);
        ASSERT_FALSE(gpu::compile_glsl(shader, caps.spirv_1_6).empty());
      }
    }
  }
}

TEST(Kernels, CompileForEachSizeOfHeadAndEachFloat) {
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32}) {
    for (const int64_t head : {40, 128, 512}) {
      GraphMaker maker;
      const ops::Tensor x = maker.call("linear.default", {maker.input({1, 8, 900, head}, dtype),
                                                          maker.weight({head, head}, dtype)});
      const ops::Tensor y = maker.call("scaled_dot_product_attention.default", {x, x, x});
      for (const Capabilities& caps : gpus()) {
        const plan::Plan plan = maker.plan(y, caps);
        ASSERT_EQ(plan.steps.size(), 2);
        for (const plan::Step& step : plan.steps) {
          SCOPED_TRACE(step.dispatch.label);
          EXPECT_EQ(step.dispatch.label.find("portable") == std::string::npos, caps.has_matrix());
          ASSERT_FALSE(gpu::compile_glsl(step.dispatch.shader, caps.spirv_1_6).empty());
        }
      }
    }
  }
}

TEST(Kernels, ProbeTheFragmentsWithAShaderThatCompiles) {
  EXPECT_FALSE(gpu::compile_glsl(gpu::fragment_probe(desktop(32, true)), true).empty());
}

TEST(Tilings, ExistForEveryShapeOnEveryGpu) {
  for (Capabilities caps : gpus()) {
    for (const bool slow : {false, true}) {
      caps.compiles_slowly = slow;
      for (const int64_t m : {1, 3, 9, 5000}) {
        for (const int64_t n : {1, 7, 600}) {
          for (const int64_t k : {2, 17, 9000}) {
            EXPECT_FALSE(
                kernels::candidates({.m = m, .n = n, .k = k, .dtype = DType::Float16}, caps)
                    .empty());
            EXPECT_FALSE(
                kernels::candidates({.m = m, .n = n, .k = k, .to_texture = true}, caps).empty());
          }
        }
      }
    }
  }
}

TEST(Tilings, AreSmallWhereLargeOnesWouldLeaveTheGpuIdle) {
  const Capabilities caps = desktop(32, false);
  const auto tiling_for = [&](int64_t m, int64_t n, int64_t k) {
    return kernels::default_tiling(
        {.m = m, .n = n, .k = k, .dtype = DType::Float16, .vector_a = true, .vector_b = true},
        caps);
  };
  const Tiling small = tiling_for(49, 512, 4608);
  EXPECT_GE(ceil_div(49, small.m) * ceil_div(512, small.n) * small.splits,
            caps.multiprocessors / 2);
  const Tiling large = tiling_for(4096, 4096, 4096);
  EXPECT_GE(large.m * large.n, 128 * 64);
  EXPECT_EQ(large.splits, 1);
  EXPECT_EQ(tiling_for(1, 1000, 2048).kernel, Tiling::Kernel::Matvec);
}

TEST(Tilings, UseCooperativeMatricesOnlyWhereHalvesAreAllowed) {
  for (const Tiling& tiling :
       kernels::candidates({.m = 256, .n = 256, .k = 256}, desktop(32, true))) {
    EXPECT_EQ(tiling.kernel, Tiling::Kernel::Portable);
  }
}

TEST(Plans, RefuseATensorThatNoShaderCanReach) {
  GraphMaker maker;
  const ops::Tensor y = maker.call("relu.default", {maker.input({1 << 26})});
  EXPECT_THROW(maker.plan(y, Capabilities{}), UnsupportedError);
}

}  // namespace
}  // namespace pumice::testing
