#pragma once

#include <cstdint>

namespace pumice::ops {

/// From PUMICE_SEED, or else different each time.
std::uint32_t fresh_seed();

}  // namespace pumice::ops
