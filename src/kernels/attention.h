#pragma once

#include "codegen/shader.h"

namespace pumice::kernels {

/// `half_allowed` says whether float32 operands may be rounded to float16.
codegen::Dispatch attention(codegen::Shader shader, bool half_allowed);

}  // namespace pumice::kernels
