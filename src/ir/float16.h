// What is certain about rounding an expression to float16.
#pragma once

#include "ir/graph.h"

namespace pumice::ir {

/// Whether the rounding changes nothing.
bool holds_float16(const Graph& graph, const Expr& expr);

/// Whether it makes no finite value infinite.
bool fits_float16(const Graph& graph, const Expr& expr);

}  // namespace pumice::ir
