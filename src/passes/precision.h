// What precision="fp16" must leave in float32.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace pumice::passes {

struct Narrowing {
  bool result = false;    ///< it may be stored as float16
  bool operands = false;  ///< its kernel may round what it multiplies
};

/// By value.
std::vector<Narrowing> allowed_narrowing(const ir::Graph& graph);

}  // namespace pumice::passes
