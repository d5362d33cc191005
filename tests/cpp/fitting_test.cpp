// Plans for GPUs with few registers, and for drivers that turn shaders down.
#include <gtest/gtest.h>

#include "api/impl.h"
#include "check/solve.h"
#include "invented_gpus.h"
#include "vk/glsl.h"

namespace pumice::testing {
namespace {

using kernels::AttentionTile;
using kernels::Tiling;

/// The wider its subgroups, the fewer registers a thread has.
Capabilities laptop() {
  Capabilities caps = desktop(8, false);
  caps.drop_matrices();
  caps.widest_subgroup = 32;
  caps.multiprocessors = 8;
  return caps;
}

ops::Tensor large_matmul(GraphMaker& maker) {
  return maker.call("linear.default", {maker.input({1024, 1024}), maker.input({1024, 1024})});
}

ops::Tensor attention(GraphMaker& maker, int64_t rows, int64_t head) {
  const auto lines = [&](int64_t size) { return maker.input({1, 32, size, head}, DType::Float16); };
  return maker.call("scaled_dot_product_attention.default", {lines(rows), lines(700), lines(700)});
}

template <typename Tile>
const plan::Step& step_with(const plan::Plan& plan) {
  return *std::ranges::find_if(
      plan.steps, [](const plan::Step& step) { return std::holds_alternative<Tile>(step.tile); });
}

/// The plan for a driver that gives each shader what `answer` says.
plan::Plan plan_for(compile::Specialized stage,
                    const std::function<ShaderStats(const ShaderSource&)>& answer) {
  stage.settings.ask = [&](std::span<const ShaderSource* const> sources) {
    std::vector<ShaderStats> answers;
    for (const ShaderSource* source : sources) answers.push_back(answer(*source));
    return answers;
  };
  return stage.plan();
}

int defined(const ShaderSource& source, const std::string& name) {
  const std::size_t at = source.glsl.find("#define " + name + " ");
  return at == std::string::npos ? 0 : std::stoi(source.glsl.substr(at + name.size() + 9, 9));
}

int accumulators(const ShaderSource& source) {
  return source.name == "matmul_portable" ? defined(source, "PART_M") * defined(source, "PART_N")
                                          : 0;
}

TEST(Fitting, TakesALeanerTilingWhereTheFirstSpillsOrLacksWaves) {
  GraphMaker maker;
  Capabilities caps = laptop();
  caps.least_waves = 4;
  const compile::Specialized stage = maker.specialized(large_matmul(maker), caps);
  const auto in_use = [&](const auto& answer) {
    return accumulators(step_with<Tiling>(plan_for(stage, answer)).dispatch.shader);
  };
  EXPECT_EQ(in_use([](const ShaderSource&) { return ShaderStats{}; }), 64);
  EXPECT_EQ(in_use([](const auto& one) { return ShaderStats{.spills = accumulators(one) > 32}; }),
            32);
  EXPECT_EQ(in_use([](const auto& one) {
              return ShaderStats{.waves = 64 / std::max(accumulators(one), 1)};
            }),
            16);
  // If all spill, the one that spills least stays.
  EXPECT_EQ(in_use([](const auto& one) {
              return ShaderStats{.spills = accumulators(one) == 32 ? 1 : 9};
            }),
            32);
}

TEST(Fitting, KeepsATilingThatWasTimed) {
  GraphMaker maker;
  compile::Specialized stage = maker.specialized(large_matmul(maker), laptop());
  stage.settings.tuned = true;
  const auto spills = [](const ShaderSource& one) {
    return ShaderStats{.spills = accumulators(one) > 32};
  };
  EXPECT_EQ(accumulators(step_with<Tiling>(plan_for(stage, spills)).dispatch.shader), 64);
}

TEST(Fitting, ChoosesTheSubgroupsOfEachKernel) {
  GraphMaker maker;
  EXPECT_EQ(step_with<Tiling>(maker.plan(large_matmul(maker), laptop())).dispatch.shader.subgroup,
            8);
  const compile::Specialized rows = maker.specialized(
      maker.call("softmax.int", {maker.input({4096, 512}), ir::Index(1)}), laptop());
  EXPECT_EQ(rows.plan().steps.at(0).dispatch.shader.subgroup, 16);
  const auto spills = [](const ShaderSource& one) {
    return ShaderStats{.spills = one.subgroup > 8};
  };
  EXPECT_EQ(plan_for(rows, spills).steps.at(0).dispatch.shader.subgroup, 8);
}

TEST(Fitting, GivesRightResultsAtEachStepOfFrugality) {
  gpu::Gpu& gpu = gpu_of(Device::open());
  for (const check::Exercise& exercise :
       {check::row_sums(1, 40000, 13), check::row_sums(2, 3, 9000)}) {
    const compile::Specialized posed = check::pose(exercise, gpu.caps());
    for (const int refusals : {1, 3}) {
      int asked = 0;
      const plan::Plan plan = plan_for(posed, [&](const ShaderSource&) {
        return ShaderStats{.spills = std::max(refusals - asked++, 0)};
      });
      ASSERT_GT(asked, 1);
      const auto result = check::solve(gpu, exercise, posed, plan);
      EXPECT_EQ(std::ranges::count(check::mistakes(exercise, result), true), 0) << exercise.name;
    }
  }
}

TEST(Fitting, GivesOneQueryNoTallTile) {
  for (const Capabilities& caps :
       {Capabilities{}, laptop(), desktop(4, false), desktop(64, false)}) {
    for (const int64_t head : {32, 64, 128, 256}) {
      GraphMaker maker;
      const plan::Plan plan = maker.plan(attention(maker, 1, head), caps);
      const plan::Step& step = step_with<AttentionTile>(plan);
      EXPECT_LE(std::get<AttentionTile>(step.tile).rows, 4) << step.dispatch.label;
    }
  }
}

TEST(Fitting, KeepsPreciseOutOfMatmulsAttentionAndNorms) {
  GraphMaker maker;
  const ops::Tensor y = maker.call("softmax.int", {attention(maker, 100, 64), ir::Index(3)});
  for (const plan::Step& step : maker.plan(y, laptop()).steps) {
    const std::vector<std::uint32_t> words = gpu::compile_glsl(step.dispatch.shader, true);
    constexpr std::uint32_t kDecorate = 3U << 16U | 71U;
    constexpr std::uint32_t kNoContraction = 42;
    for (std::size_t i = 5; i < words.size(); i += words[i] >> 16U)
      ASSERT_FALSE(words[i] == kDecorate && words[i + 2] == kNoContraction) << step.dispatch.label;
  }
}

}  // namespace
}  // namespace pumice::testing
