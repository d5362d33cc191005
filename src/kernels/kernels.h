// One generator for each primitive. Each lies beside the GLSL that it fills in.
#pragma once

#include "codegen/hook.h"
#include "kernels/tiling.h"

namespace pumice::kernels {

using codegen::Dispatch;
using codegen::Shader;

/// Whether a Map's folds are long enough to be worth a team of threads.
bool needs_teams(const Shader& shader);

Dispatch map(Shader shader);
Dispatch reduce(Shader shader);
Dispatch scan(Shader shader);
Dispatch scatter(Shader shader);
Dispatch product(Shader shader, const Tiling& tiling);
Dispatch matvec(Shader shader, const Tiling& tiling);
Dispatch custom(Shader shader);

/// Adds the hook `TYPE name(TYPE a, TYPE b)`.
void define_binary(Shader& shader, std::string_view name, const ir::Function& function,
                   DType dtype);

/// The workgroup size to use when nothing speaks for another.
inline int default_threads(const Capabilities& caps) { return std::min(caps.invocations, 128); }

}  // namespace pumice::kernels
