#pragma once

#include <functional>
#include <vector>

#include "ir/lowered.h"
#include "ir/model.h"
#include "lower/assembly.h"
#include "ops/registry.h"

namespace pumice::lower {

/// Turns ATen operators into primitives. Throws one UnsupportedError that lists all it cannot do.
ir::Lowered to_primitives(const ir::Model& model);

/// What lowering finds out about a model, whether or not it succeeds.
struct Probe {
  std::optional<int> failed_node;  ///< how many come before the first that cannot be lowered
  ir::Shape requirements;          ///< sizes that must not be negative
};
Probe probe(const ir::Model& model);

/// For a model that has a symbol for each size of its inputs that might vary, and is known to run
/// with all at their greatest. Fixes those that its operators leave no choice in, such as the
/// channels of an image, and joins those that must be equal.
void settle_sizes(ir::Model& model);

/// Lowers a model that is part of a larger graph, which must be empty so far. `input` makes
/// each input, and the outputs are returned. The model may use the operators of `own` too.
std::vector<ops::Tensor> lower_within(Assembly& assembly, const ir::Model& model,
                                      const std::function<ops::Tensor(const ir::Port&)>& input,
                                      const ops::Registry& own);

}  // namespace pumice::lower
