#include "base/capabilities.h"

#include "base/error.h"

namespace pumice {

Capabilities masked(Capabilities caps, std::string_view mask) {
  if (mask.empty()) return caps;
  if (mask == "minimal") {
    return {.multiprocessors = caps.multiprocessors,
            .packs_infinities = caps.packs_infinities,
            .compiles_slowly = caps.compiles_slowly,
            .unrolls = caps.unrolls,
            .flops_per_submission = caps.flops_per_submission};
  }
  if (mask == "no-matrix") {
    caps.drop_matrices();
  } else if (mask == "khr-matrix") {
    caps.fragments = caps.matrix_reductions = false;
  } else if (mask == "emulated-fragments") {
    caps.emulates_fragments = true;
  } else {
    fail("PUMICE_CAPS is '{}'; it can be no-matrix, khr-matrix, minimal or emulated-fragments",
         mask);
  }
  return caps;
}

}  // namespace pumice
