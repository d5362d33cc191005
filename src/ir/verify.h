#pragma once

#include <cstdint>
#include <string_view>

#include "ir/graph.h"

namespace pumice::ir {

/// What is true of a graph only between certain passes. Each is a bit of Graph::properties.
struct Property {
  enum : std::uint16_t {
    BareMatmuls = 1U << 0U,        ///< no matmul has an epilogue yet
    NativeDtypes = 1U << 1U,       ///< every value is stored in its own dtype
    InBuffers = 1U << 2U,          ///< only inputs and pinned values are in textures
    ForAnySize = 1U << 3U,         ///< nothing is paired, split or given a prologue
    ViewsInlined = 1U << 4U,       ///< no Map that is not pinned is a mere view
    ConstantsMarked = 1U << 5U,    ///< every Stored value is a constant
    StoredUnquantized = 1U << 6U,  ///< quantized bytes are split into words and parameters
    BoundsKnown = 1U << 7U,        ///< float32 vectors that kernels read from the file have bounds
    DecodedInLoads = 1U << 8U,     ///< no quantized matrix is a value of its own
    StoredAsInFile = 1U << 9U,     ///< Stored values are row-major buffers of their own dtype
    WeightsResident = 1U << 10U,   ///< all constants and state are Resident

    AsLowered = BareMatmuls | NativeDtypes | InBuffers | ForAnySize,
  };
};

/// Throws unless each value comes after its sources, keeps the rules of its primitive, and has the
/// graph's properties. `after` names the pass in the message.
void verify(const Graph& graph, std::string_view after);

}  // namespace pumice::ir
