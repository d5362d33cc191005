// Cooperative matrices of shapes that the test driver does not have, emulated by shuffles.
#include <gtest/gtest.h>

#include <regex>

#include "api/impl.h"
#include "check/solve.h"

namespace pumice::testing {
namespace {

/// Each lane has a run of a matrix's elements, by rows. The accumulators must fit a vector.
constexpr std::string_view kEmulation = R"(
#define LANE int(gl_SubgroupInvocationID)
#define EACH(matrix) for (int e_ = 0; e_ < matrix.length(); ++e_)
#define gl_CooperativeMatrixLayoutRowMajor false
#define gl_CooperativeMatrixLayoutColumnMajor true
struct MatrixA { float at[ceil_div(MATRIX_M * MATRIX_K, SUBGROUP)]; };
struct MatrixB { float at[ceil_div(MATRIX_K * MATRIX_N, SUBGROUP)]; };
ivec2 shape_of(MatrixA x) { return ivec2(MATRIX_K, x.at.length()); }
ivec2 shape_of(MatrixB x) { return ivec2(MATRIX_N, x.at.length()); }
ivec2 shape_of(MatrixC x) { return ivec2(MATRIX_N, x.length()); }
void put(inout MatrixA x, int e, uint word, int odd) { x.at[e] = unpackHalf2x16(word)[odd]; }
void put(inout MatrixB x, int e, uint word, int odd) { x.at[e] = unpackHalf2x16(word)[odd]; }
void put(inout MatrixC x, int e, uint word, int odd) { x[e] = uintBitsToFloat(word); }
int per_word(MatrixA x) { return 2; }
int per_word(MatrixB x) { return 2; }
int per_word(MatrixC x) { return 1; }
int words_of(uint item) { return 1; }
int words_of(float item) { return 1; }
int words_of(uvec4 item) { return 4; }
uint word_of(uint item, int i) { return item; }
uint word_of(float item, int i) { return floatBitsToUint(item); }
uint word_of(uvec4 item, int i) { return item[i]; }
#define EACH_PLACE(one, memory, first, stride, by_columns, work) \
  for (int e_ = 0; e_ < shape_of(one).y; ++e_) { \
    int place_ = LANE * shape_of(one).y + e_; \
    ivec2 at_ = ivec2(place_ / shape_of(one).x, place_ % shape_of(one).x); \
    if (by_columns) at_ = at_.yx; \
    int words_ = words_of(memory[0]); \
    int item_ = int(first) + at_.x * (stride) + at_.y / per_word(one) / words_; \
    int word_ = at_.y / per_word(one) % words_; \
    work; \
  }
#define coopMatLoad(x, memory, first, stride, by_columns) \
  EACH_PLACE(x, memory, first, stride, by_columns, put(x, e_, word_of(memory[item_], word_), at_.y % 2))
#define coopMatStore(x, memory, first, stride, by_columns) \
  EACH_PLACE(x, memory, first, stride, by_columns, memory##_WORD = floatBitsToUint(x[e_]))
#define tile_WORD tile[item_][word_]
#define spread_WORD spread[item_]
#define TAKE(own, place, into) EACH(own) { \
    float one_ = subgroupShuffle(own[e_], (place) / own.length()); \
    if (e_ == (place) % own.length()) into = one_; \
  }
MatrixC coopMatMulAdd(MatrixA a, MatrixB b, MatrixC c) {
  [[dont_unroll]] for (int i = 0; i < c.length() * MATRIX_K; ++i) {
    int place = LANE * c.length() + i / MATRIX_K;
    float x, y;
    TAKE(a.at, place / MATRIX_N * MATRIX_K + i % MATRIX_K, x)
    TAKE(b.at, i % MATRIX_K * MATRIX_N + place % MATRIX_N, y)
    c[i / MATRIX_K] += x * y;
  }
  return c;
}
)";

std::string emulated(const std::string& glsl, int accumulators) {
  static const std::regex declared("#define Matrix[AB] .*|#extension GL_KHR_cooperative_matrix .*");
  static const std::regex last("#define MatrixC .*");
  return std::regex_replace(std::regex_replace(glsl, declared, ""), last,
                            fmt::format("#define MatrixC vec{}{}", accumulators, kEmulation));
}

/// A shape whose accumulators are so many for each lane, with `n` columns and at most 16 rows.
struct Shape {
  int accumulators;
  int n;
  int k;
};

class MatrixShapes : public ::testing::TestWithParam<Shape> {
 protected:
  MatrixShapes() {
    const auto [accumulators, n, k] = GetParam();
    caps_ = masked(caps_, "no-matrix");
    caps_.matrix = {std::min(accumulators * caps_.subgroup / n, 16), n, k};
    caps_.compiles_slowly = true;
  }

  void expect_right(const check::Exercise& exercise, std::string_view kernel,
                    const plan::ChooseTiling& choose = kernels::default_tiling) {
    compile::Specialized posed = check::pose(exercise, caps_);
    posed.settings.choose = choose;
    plan::Plan plan = posed.plan();
    const auto step = std::ranges::find(plan.steps, kernel,
                                        [](const auto& one) { return one.dispatch.shader.name; });
    ASSERT_NE(step, plan.steps.end());
    const std::string label = step->dispatch.label;
    step->dispatch.shader.glsl =
        emulated(step->dispatch.shader.glsl, caps_.matrix.m * caps_.matrix.n / caps_.subgroup);
    const auto result = check::solve(gpu_, exercise, posed, std::move(plan));
    EXPECT_EQ(std::ranges::count(check::mistakes(exercise, result), true), 0) << label;
  }

  gpu::Gpu& gpu_ = gpu_of(Device::open());
  Capabilities caps_ = gpu_.caps();
};

TEST_P(MatrixShapes, GiveRightResults) {
  ASSERT_TRUE(is_usable(caps_.matrix, caps_.subgroup));
  expect_right(check::matmul(1, DType::Float16, 24, 40, 40, true), "matmul_khr");
  // The accumulators leave in strips, which have fewer quads than a subgroup has lanes.
  const MatrixShape unit = caps_.matrix;
  const kernels::Tiling strips{kernels::Tiling::Kernel::Khr,
                               16 * caps_.subgroup,
                               16 * unit.m,
                               unit.n,
                               2 * unit.k,
                               unit.m,
                               unit.n,
                               1,
                               1,
                               1,
                               false,
                               1,
                               caps_.subgroup};
  caps_.shared_bytes = 16 * unit.m * unit.n * 4;
  expect_right(check::matmul(2, DType::Float16, 37, 21, 40), "matmul_khr",
               [&](const auto&...) { return strips; });
  caps_.shared_bytes = gpu_.caps().shared_bytes;
  if (unit.n % 8 == 0)
    expect_right(check::attention(3, DType::Float16, 11, 21, 16), "attention_matrices");
}

// With subgroups of 16, the first is 4 x 8 x 8.
INSTANTIATE_TEST_SUITE_P(, MatrixShapes, ::testing::Values(Shape{2, 8, 8}, Shape{4, 4, 16}),
                         [](const auto& run) {
                           return fmt::format("n{}_k{}", run.param.n, run.param.k);
                         });

}  // namespace
}  // namespace pumice::testing
