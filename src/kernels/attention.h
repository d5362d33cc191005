#pragma once

#include "codegen/shader.h"

namespace pumice::kernels {

codegen::Dispatch attention(codegen::Shader shader);

}  // namespace pumice::kernels
