// Gives a graph a batch axis, as torch.vmap would.
#pragma once

#include <set>

#include "ir/graph.h"

namespace pumice::lower {

struct Batch {
  ir::Index size;
  ir::ValueId input = 0;  ///< it gains the axis, as does all that depends on it
  /// This state gains a first axis of `slots` instead. Other state is shared, and only scattered
  /// to.
  std::set<ir::ValueId> slotted;
  std::int64_t slots = 0;
  ir::Expr slot;  ///< of a member of the batch, in terms of its input; no two have the same
};

/// The new axis comes first. Values keep their ids.
void add_batch_axis(ir::Graph& graph, const Batch& batch);

}  // namespace pumice::lower
