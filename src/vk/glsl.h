#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/shader_source.h"

namespace pumice::gpu {

/// Compiles a compute shader for Vulkan 1.3, or else for Vulkan 1.1. Threads may call this at once.
std::vector<std::uint32_t> compile_glsl(const ShaderSource& source, bool spirv_1_6);

/// Changes whenever compile_glsl() might give something else.
std::string compiler_version();

}  // namespace pumice::gpu
