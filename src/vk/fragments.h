#pragma once

#include "vk/gpu.h"

namespace pumice::gpu {

/// Whether lanes hold the elements of cooperative matrices as kernels/fragments.glsl says. Vulkan
/// leaves that to the driver, so a shader finds out.
bool has_expected_fragments(Gpu& gpu, const Capabilities& caps);
ShaderSource fragment_probe(const Capabilities& caps);

}  // namespace pumice::gpu
