// torch.cond and while_loop. Their blocks are lowered into the one graph, between steps of the
// host that jump over them or back to them.
#pragma once

#include <functional>

#include "ops/call.h"

namespace pumice::ops {

using RunBlock = std::function<List(const ir::Block& block, const List& arguments)>;

/// `arguments` are the predicate, the two branches and their operands.
List lower_cond(Builder& builder, const List& arguments, const RunBlock& run);

/// `arguments` are the condition, the body, what the loop carries and what else it reads.
List lower_while_loop(Builder& builder, const List& arguments, const RunBlock& run);

}  // namespace pumice::ops
