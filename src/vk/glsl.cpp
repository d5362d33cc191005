#include "vk/glsl.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include "base/error.h"

namespace pumice::gpu {
namespace {

void check_blocks(glslang::TProgram& program, const ShaderSource& source) {
  program.buildReflection(EShReflectionSeparateBuffers);
  for (int i = 0; i < program.getNumUniformBlocks(); ++i) {
    const glslang::TObjectReflection& block = program.getUniformBlock(i);
    const auto given = source.block_bytes.find(block.getBinding());
    if (given != source.block_bytes.end() && block.size > given->second) {
      fail("the members of uniforms[{}] take {} bytes, but it has {}",
           std::distance(source.block_bytes.begin(), given), block.size, given->second);
    }
  }
}

}  // namespace

std::vector<std::uint32_t> compile_glsl(const ShaderSource& source, bool spirv_1_6) {
  [[maybe_unused]] static const bool ready = glslang::InitializeProcess();
  glslang::TShader shader(EShLangCompute);
  const char* text = source.glsl.c_str();
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan,
                      spirv_1_6 ? glslang::EShTargetVulkan_1_3 : glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv,
                      spirv_1_6 ? glslang::EShTargetSpv_1_6 : glslang::EShTargetSpv_1_3);
  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  if (!shader.parse(GetDefaultResources(), 450, false, rules))
    fail("GLSL does not compile: {}", shader.getInfoLog());
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(rules)) fail("GLSL does not link: {}", program.getInfoLog());
  if (!source.block_bytes.empty()) check_blocks(program, source);
  // Drivers optimize anyway, and spirv-opt has miscompiled cooperative matrices.
  glslang::SpvOptions options;
  options.disableOptimizer = true;
  std::vector<std::uint32_t> spirv;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), spirv, &options);
  return spirv;
}

std::string compiler_version() {
  const glslang::Version version = glslang::GetVersion();
  return fmt::format("glslang {}.{}.{}", version.major, version.minor, version.patch);
}

}  // namespace pumice::gpu
