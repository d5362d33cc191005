// Tensors in the layouts that users ask for, and users' shaders, which see those layouts.
#pragma once

#include "builder/builder.h"
#include "ir/packing.h"

namespace pumice::ops {

/// A view of `x` with its axes in the order of storage, and the way back.
Tensor to_stored(const Tensor& x, const ir::Packed& packed);
Tensor from_stored(const Tensor& stored, const ir::Packed& packed);

/// Adds a dispatch of a user's shader, which changes the tensors that it writes to. `custom` lacks
/// its tensors and blocks so far; `blocks` has the bytes of each uniform block.
void run_custom(Builder& builder, ir::Custom custom, const std::vector<Tensor>& tensors,
                const std::vector<Bytes>& blocks);

}  // namespace pumice::ops
