// What a compute shader's SPIR-V asks of its pipeline and of the device.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "vk/spirv.h"

namespace pumice::gpu {

struct Reflection {
  /// A descriptor, or a block of push constants.
  struct Resource {
    std::string name;  ///< of a block, its type's
    spv::StorageClass storage{};
    std::uint32_t set = 0;
    std::uint32_t binding = 0;
    /// As in GLSL: "buffer", "uniform", "sampler3D", "utexture2D" or "rgba16f image3D". It is empty
    /// for an array, and for all else that no tensor could be.
    std::string kind;
    std::int64_t bytes = 0;  ///< of a block, without an array that has no length
    bool written = false;
  };
  struct CooperativeMatrix {
    bool is_float = false;
    bool is_signed = false;
    std::int64_t bits = 0;
    std::int64_t scope = 0;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    spv::CooperativeMatrixUse use{};
  };

  std::vector<Resource> resources;
  std::set<spv::Capability> capabilities;
  std::set<std::string> extensions;
  std::vector<std::string> entry_points;
  bool computes = true;  ///< they are all compute shaders
  std::array<std::int64_t, 3> workgroup{};
  /// The ids of the specialization constants that give its size, and of all the others.
  std::array<std::optional<std::uint32_t>, 3> workgroup_ids;
  std::set<std::uint32_t> constant_ids;
  std::int64_t shared_bytes = 0;           ///< by the std430 rules, which no driver may exceed
  std::int64_t largest_private_bytes = 0;  ///< of one variable of one invocation
  bool initializes_shared = false;
  /// Subgroup operations work on 8- or 16-bit types, or on 64-bit integers.
  bool subgroup_extended_types = false;
  std::vector<CooperativeMatrix> matrices;
};

/// Of a valid module, with the defaults of its specialization constants.
Reflection reflect(spirv::Words module);

}  // namespace pumice::gpu
