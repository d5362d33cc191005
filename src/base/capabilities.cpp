#include "base/capabilities.h"

#include <bit>

#include "base/error.h"

namespace pumice {

std::vector<int> Capabilities::subgroup_sizes() const {
  std::vector<int> sizes{subgroup};
  while (sizes.back() < widest_subgroup) sizes.push_back(2 * sizes.back());
  return sizes;
}

bool is_usable(const MatrixShape& shape, int subgroup) {
  const auto within = [](int size, int least, int most) {
    return std::has_single_bit(static_cast<unsigned>(size)) && least <= size && size <= most;
  };
  // Operands come in packs of at least 8 along K, and accumulators leave in fours.
  return within(shape.m, 1, 16) && within(shape.n, 4, 16) && within(shape.k, 8, 32) &&
         shape.m * shape.n >= subgroup;
}

Capabilities masked(Capabilities caps, std::string_view mask) {
  if (mask.empty()) return caps;
  if (const auto comma = mask.find(','); comma != std::string_view::npos)
    return masked(masked(caps, mask.substr(0, comma)), mask.substr(comma + 1));
  if (mask == "minimal") {
    return {.multiprocessors = caps.multiprocessors,
            .multiprocessor = caps.multiprocessor,
            .registers = std::min(caps.registers, Capabilities{}.registers),
            .fitted = caps.fitted,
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
  } else if (mask == "other-dots") {
    caps.half_dot = caps.emulates_half_dot = true;
    if (caps.integer_dot != IntegerDot::None) caps.integer_dot = IntegerDot::Mixed;
  } else if (mask == "large-gpu") {
    caps.multiprocessors = 132;
    caps.flops_per_submission = 1e12;
    caps.compiles_slowly = caps.unified_memory = false;
  } else if (mask == "small-gpu") {
    caps.multiprocessors = 8;
    caps.multiprocessor = {};
    caps.registers = 64;
    caps.fragments = caps.fitted = caps.precise_is_free = caps.compiles_slowly = false;
    caps.flops_per_submission = 1e8;
  } else {
    fail(
        "PUMICE_CAPS has '{}'; it can have no-matrix, khr-matrix, minimal, emulated-fragments, "
        "other-dots, large-gpu and small-gpu",
        mask);
  }
  return caps;
}

}  // namespace pumice
