#pragma once

#include <vector>

#include "kernels/kernels.h"

namespace pumice::kernels {

/// Rows too long for shared memory are sorted in runs, which further dispatches merge. Adds the
/// stages that must come before the Sort `id`, and returns them in order.
std::vector<ir::ValueId> split_sort(ir::Graph& graph, ir::ValueId id,
                                    std::span<const ir::Range> symbols);

Dispatch sort(Shader shader);

}  // namespace pumice::kernels
