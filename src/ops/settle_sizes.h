#pragma once

#include "ir/model.h"

namespace pumice::ops {

/// For a model that has a symbol for each size of its inputs that might vary, and is known to run
/// with all at their greatest. Fixes those that its operators leave no choice in, such as the
/// channels of an image, and joins those that must be equal.
void settle_sizes(ir::Model& model);

}  // namespace pumice::ops
