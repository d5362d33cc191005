#pragma once

#include <span>

#include "base/shader_source.h"
#include "vk/core.h"

namespace pumice::gpu {

/// What VK_KHR_pipeline_executable_properties tells of a pipeline that was made to capture it.
ShaderStats statistics_of(const Core& core, vk::Pipeline pipeline);

}  // namespace pumice::gpu
