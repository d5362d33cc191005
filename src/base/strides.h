#pragma once

#include <cstdint>
#include <vector>

namespace pumice {

/// How a tensor lies in its owner's storage, in elements.
struct HostStrides {
  std::vector<std::int64_t> strides;  ///< empty for row-major ones
  std::int64_t offset = 0;
};

}  // namespace pumice
