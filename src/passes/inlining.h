#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace pumice::passes {

/// Fusion stops at expressions this costly, which keeps shaders small and compile time linear.
inline constexpr int kMaxFusedCost = 400;

/// Replaces each load in `user` by the source's `body_of`, unless that is empty.
void inline_loads(ir::Value& user, const std::function<ir::Expr(ir::ValueId)>& body_of);
/// The same with the bodies by id.
void inline_loads(ir::Value& user, const std::vector<ir::Expr>& bodies);

/// An expression as a Map of its own, with an axis for each of the loop variables `vars` that it
/// uses.
struct Outlined {
  ir::Value value;
  ir::Coords at;  ///< those variables
};
Outlined outline(const ir::Expr& expr, const ir::Coords& vars);

/// The distinct loads of `source` in each expression of `user`.
std::vector<ir::Expr> loads_of(const ir::Value& user, ir::ValueId source);
std::vector<ir::Expr> loads_of(const ir::Expr& expr, ir::ValueId source);

/// The value that `value` is a plain copy of.
std::optional<ir::ValueId> original_of(const ir::Graph& graph, const ir::Value& value);

}  // namespace pumice::passes
