#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace pumice::passes {

/// Fusion stops at expressions this costly, which keeps shaders small and compile time linear.
inline constexpr int kMaxFusedCost = 400;

/// Replaces each load in `user` for which `body_of` has a body by that body.
void inline_loads(ir::Value& user, const std::function<const ir::Expr*(ir::ValueId)>& body_of);

/// The distinct loads of `source` in `user`.
std::vector<ir::Expr> loads_of(const ir::Value& user, ir::ValueId source);

}  // namespace pumice::passes
