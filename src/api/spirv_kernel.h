// Fits a user's compiled shader to its parameters and to a launch.
#pragma once

#include <pumice/kernel.h>

#include "ir/user_kernel.h"

namespace pumice::api {

/// Throws unless it is one valid compute shader. Gives the size of its workgroup.
std::array<int, 3> check_spirv(std::span<const std::uint32_t> words);

/// Gives `kernel`, which has all else, its `spirv` and what that declares. Throws on a misfit.
void fit_spirv(std::span<const std::uint32_t> words, ir::UserKernel& kernel);

}  // namespace pumice::api
