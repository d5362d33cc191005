#pragma once

#include <cstdint>
#include <span>

#include "base/shader_source.h"

namespace pumice::gpu {

struct Core;

/// Throws unless a user's shader fits its pipeline and the device. A driver checks none of this.
void check_user_shader(const Core& core, const ShaderSource& source,
                       std::span<const std::uint32_t> words);

}  // namespace pumice::gpu
