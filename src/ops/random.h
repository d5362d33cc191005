#pragma once

#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace pumice::ops {

/// From PUMICE_SEED, or else different each time.
std::uint32_t fresh_seed();

/// The state of a graph's random operators, if it has any. Its first word is the seed.
std::optional<ir::ValueId> generator_of(const ir::Graph& graph);

}  // namespace pumice::ops
