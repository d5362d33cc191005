// An application with a glslang of its own, of any version. It compiles a shader with that, and
// runs it between two operators, which Pumice compiles with the one that it keeps to itself.
#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>
#include <pumice/pumice.h>

#include <iostream>

namespace {

constexpr const char* kSquare = R"(#version 450
  layout(local_size_x_id = 0) in;
  layout(binding = 0) buffer Numbers { float numbers[]; };
  layout(push_constant) uniform Push { uint size; };
  void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < size) numbers[i] *= numbers[i];
  })";

std::vector<std::uint32_t> compile(const char* source) {
  glslang::InitializeProcess();
  glslang::TShader shader(EShLangCompute);
  shader.setStrings(&source, 1);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_1);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_3);
  const auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  if (!shader.parse(GetDefaultResources(), 450, false, rules))
    throw std::runtime_error(shader.getInfoLog());
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(rules)) throw std::runtime_error(program.getInfoLog());
  std::vector<std::uint32_t> words;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words);
  return words;
}

}  // namespace

int main() {
  using pumice::Kernel;
  try {
    const Kernel square =
        Kernel::from_spirv(compile(kSquare), {{"numbers", Kernel::Use::ReadWrite}});
    std::array<float, 3> values{1, 2, 3};
    const pumice::Tensor x(pumice::Array::borrow(pumice::DType::Float32, {3}, values.data()));
    x += 1;
    square.run({x}, {.threads = {3}, .push = {{"size", 3U}}, .workgroup = {{32, 1, 1}}});
    const pumice::Array result = (-x).read();
    std::cout << "glslang " << glslang::GetVersion().major << ":";
    for (const float value : result.as<float>()) std::cout << ' ' << value;
    std::cout << '\n';
  } catch (const std::exception& error) {
    std::cerr << "own_glslang: " << error.what() << '\n';
    return 1;
  }
}
