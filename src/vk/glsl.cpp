#include "vk/glsl.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include "base/error.h"

namespace pumice::gpu {

std::vector<std::uint32_t> compile_glsl(const std::string& source, bool spirv_1_6) {
  [[maybe_unused]] static const bool ready = glslang::InitializeProcess();
  glslang::TShader shader(EShLangCompute);
  const char* text = source.c_str();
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
