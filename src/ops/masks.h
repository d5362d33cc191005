// Sizes that depend on data. A call waits for the GPU wherever one of them is needed.
#pragma once

#include <optional>
#include <vector>

#include "ops/builder.h"

namespace pumice::ops {

/// Indices into `x`, with each mask replaced by the coordinates of what it selects.
std::vector<std::optional<Tensor>> without_masks(const Tensor& x,
                                                 const std::vector<std::optional<Tensor>>& indices);

/// The sum of a tensor of counts.
Index total_of(const Tensor& counts);
/// One more than the largest of some positions, and 0 if there is none.
Index past_largest(const Tensor& positions);

}  // namespace pumice::ops
