#pragma once

#include <random>

#include "base/platform.h"

namespace pumice {

/// From PUMICE_SEED, or else different each time.
inline std::uint32_t fresh_seed() {
  const std::string text = environment("PUMICE_SEED");
  std::uint32_t seed = std::random_device{}();
  if (!text.empty()) std::seed_seq(text.begin(), text.end()).generate(&seed, &seed + 1);
  return seed;
}

}  // namespace pumice
