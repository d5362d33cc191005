// Interval arithmetic on what is known at load.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace pumice::passes {

/// Nothing unless the expression is a float32 that reads only values with Value::bounds.
std::optional<ir::Bounds> bounds_of(const ir::Graph& graph, const ir::Expr& expr);

}  // namespace pumice::passes
