// Whether a model fits the GPU, and what of it stays on the host if it does not.
#pragma once

#include <set>
#include <vector>

#include "compile/setup.h"
#include "vk/gpu.h"

namespace pumice::runtime {

struct Needs {
  std::int64_t weights = 0;  ///< with the tables
  std::int64_t tables = 0;
  std::int64_t state = 0;
};

/// Throws unless that fits, with the tables on the host if need be.
void require_room(gpu::Gpu& gpu, const Needs& needs);

/// Those of the `missing` regions that must stay on the host, which it says on standard error.
/// Throws if the rest does not fit.
std::set<int> tables_for_host(gpu::Gpu& gpu, const compile::Setup& setup,
                              const std::vector<bool>& missing);

}  // namespace pumice::runtime
