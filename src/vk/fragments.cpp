#include "vk/fragments.h"

#include <algorithm>

#include "vk/core.h"

namespace pumice::gpu {
namespace {

constexpr int kLanes = 32;

/// Loads matrices whose elements are their own numbers. Each lane writes 1 if it got the expected.
constexpr std::string_view kProbe = R"(
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
layout(local_size_x_id = 0) in;
layout(binding = 0) writeonly buffer Verdicts { uint verdicts[]; };
shared uint words[256];

#define EXPECT(type, use, order, per_word, word) { \
  barrier(); \
  for (uint i = lane; i < 256 / per_word; i += 32) words[i] = word; \
  barrier(); \
  coopmat<type, gl_ScopeSubgroup, 16, 16, use> matrix; \
  coopMatLoad(matrix, words, 0, 16 / per_word, order); \
  right = right && matrix.length() == 8; \
  for (int e = 0; e < matrix.length(); ++e) { \
    uint line = lane / 4 + e / 4 * 8; \
    right = right && float(matrix[e]) == float(line * 16 + lane % 4 * 2 + e / 2 % 2 * 8 + e % 2); \
  } \
}
#define EXPECT_OPERANDS(type, word) \
  EXPECT(type, gl_MatrixUseA, gl_CooperativeMatrixLayoutRowMajor, 2, word) \
  EXPECT(type, gl_MatrixUseB, gl_CooperativeMatrixLayoutColumnMajor, 2, word)

void main() {
  uint lane = gl_SubgroupInvocationID;
  bool right = true;
  EXPECT(float, gl_MatrixUseAccumulator, gl_CooperativeMatrixLayoutRowMajor, 1, floatBitsToUint(float(i)))
  EXPECT_OPERANDS(float16_t, packHalf2x16(vec2(2 * i, 2 * i + 1)))
#ifdef BFLOAT16
  EXPECT_OPERANDS(bfloat16_t, floatBitsToUint(float(2 * i)) >> 16 | floatBitsToUint(float(2 * i + 1)))
#endif
  verdicts[lane] = uint(right);
}
)";

bool passes(Gpu& gpu, const ShaderSource& probe) {
  std::array<std::uint32_t, kLanes> verdicts{};
  constexpr std::int64_t kBytes = sizeof(verdicts);
  const PipelinePtr pipeline = gpu.pipelines().get(std::array{&probe}, true).pipelines.at(0);
  const ResourcePtr written = gpu.memory().allocate(Region{kBytes});
  const ResourcePtr staged = gpu.memory().pooled(kBytes, Heap::Download);
  const Launch launch{
      .pipeline = pipeline, .uses = {{written, 0, kBytes, true}}, .groups = {1, 1, 1}};
  gpu.stream().launch({&launch, 1});
  gpu.stream().wait(gpu.stream().copy({written, 0, kBytes}, {staged, 0, kBytes}));
  read(*staged, 0, std::as_writable_bytes(std::span(verdicts)).data(), kBytes);
  return std::ranges::count(verdicts, 1) == kLanes;
}

}  // namespace

ShaderSource fragment_probe(const Capabilities& caps) {
  return {.name = "fragment probe",
          .glsl = fmt::format(
              "#version 450\n{}{}",
              caps.bfloat16_matrix ? "#extension GL_EXT_bfloat16 : require\n#define BFLOAT16" : "",
              kProbe),
          .descriptors = {Descriptor::Buffer},
          .specialization = {kLanes},
          .subgroup = kLanes,
          .full_subgroups = true};
}

bool has_expected_fragments(Gpu& gpu, const Capabilities& caps) {
  return passes(gpu, fragment_probe(caps));
}

}  // namespace pumice::gpu
