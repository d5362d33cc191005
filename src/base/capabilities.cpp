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
  if (mask != "no-matrix" && mask != "khr-matrix")
    fail("PUMICE_CAPS is '{}'; it can be no-matrix, khr-matrix or minimal", mask);
  caps.workgroup_matrix = caps.matrix_reductions = false;
  if (mask == "no-matrix") caps.matrix = caps.integer_matrix = {};
  return caps;
}

}  // namespace pumice
