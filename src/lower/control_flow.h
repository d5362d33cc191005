// torch.cond and while_loop. Their blocks are lowered into the one graph, between steps of the
// host that jump over them or back to them.
#pragma once

#include <functional>

#include "builder/call.h"

namespace pumice::lower {

using RunBlock = std::function<ops::List(const ir::Block& block, const ops::List& arguments)>;

/// `arguments` are the predicate, the two branches and their operands.
ops::List lower_cond(ops::Builder& builder, const ops::List& arguments, const RunBlock& run);

/// `arguments` are the condition, the body, what the loop carries and what else it reads.
ops::List lower_while_loop(ops::Builder& builder, const ops::List& arguments, const RunBlock& run);

}  // namespace pumice::lower
