// The values that quantize a matrix. They are constants, so the GPU computes them at load.
#pragma once

#include "ir/graph.h"

namespace pumice::passes {

struct Encoded {
  ir::ValueId codes;
  ir::ValueId scales;
};

/// Adds the codes and scales of the Stored value `weight`. `gain`, if there is one, tells how large
/// the inputs at each depth tend to be, in terms of axis 0; errors count in proportion to it.
Encoded encode(ir::Graph& graph, ir::ValueId weight, const ir::Coding& coding,
               const ir::Expr& gain);

}  // namespace pumice::passes
