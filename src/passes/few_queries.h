// Attention with few queries and many keys. Each pass tells whether it has changed the graph, which
// it does not compact.
#pragma once

#include "ir/graph.h"

namespace pumice::passes {

inline constexpr int64_t kMostSplits = 16;

/// Deals the keys out to several workgroups, where there would be too few to fill the GPU.
bool split_attention(ir::Graph& graph, std::span<const ir::Range> symbols,
                     const Capabilities& caps);

/// Where one position is written to a cache just before attention reads it, attention computes that
/// position itself and need not wait for the write.
bool forward_new_keys(ir::Graph& graph);

}  // namespace pumice::passes
