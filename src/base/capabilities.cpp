#include "base/capabilities.h"

#include "base/error.h"

namespace pumice {

Capabilities masked(Capabilities caps, std::string_view mask) {
  if (mask.empty()) return caps;
  if (const auto comma = mask.find(','); comma != std::string_view::npos)
    return masked(masked(caps, mask.substr(0, comma)), mask.substr(comma + 1));
  if (mask == "minimal") {
    return {.multiprocessors = caps.multiprocessors,
            .packs_infinities = caps.packs_infinities,
            .compiles_slowly = caps.compiles_slowly,
            .lockstep = caps.lockstep,
            .unrolls = caps.unrolls,
            .flops_per_submission = caps.flops_per_submission};
  }
  if (mask == "no-matrix") {
    caps.drop_matrices();
  } else if (mask == "khr-matrix") {
    caps.fragments = caps.matrix_reductions = false;
  } else if (mask == "emulated-fragments") {
    caps.emulates_fragments = true;
  } else if (mask == "large-gpu") {
    caps.multiprocessors = 132;
    caps.compiles_slowly = false;
  } else {
    fail(
        "PUMICE_CAPS has '{}'; it can have no-matrix, khr-matrix, minimal, emulated-fragments and "
        "large-gpu",
        mask);
  }
  return caps;
}

}  // namespace pumice
