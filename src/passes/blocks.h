// The layout in which matmul_fragments.glsl reads its second operand fastest.
#pragma once

#include "base/capabilities.h"
#include "passes/inlining.h"

namespace pumice::passes {

bool has_fragments_for(DType operands, const Capabilities& caps);

/// Whether a matmul is sure to run in tiles, with its second operand as their columns.
bool is_tiled(const ir::Value& value);

/// The second operand of such a matmul, laid out so that each load of a subgroup takes whole cache
/// lines. Its lanes have every fourth column.
Outlined in_blocks(const ir::Value& value);

}  // namespace pumice::passes
