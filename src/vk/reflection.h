// What a compute shader's SPIR-V asks of its pipeline and of the device.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#define SPV_ENABLE_UTILITY_CODE
#include <glslang/SPIRV/spirv.hpp11>

namespace pumice::gpu {

struct Reflection {
  /// A descriptor, or a block of push constants.
  struct Resource {
    std::string name;  ///< of a block, its type's
    spv::StorageClass storage{};
    std::uint32_t set = 0;
    std::uint32_t binding = 0;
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
  std::array<std::int64_t, 3> workgroup{};
  std::int64_t shared_bytes = 0;           ///< by the std430 rules, which no driver may exceed
  std::int64_t largest_private_bytes = 0;  ///< of one variable of one invocation
  bool initializes_shared = false;
  /// Subgroup operations work on 8- or 16-bit types, or on 64-bit integers.
  bool subgroup_extended_types = false;
  std::vector<CooperativeMatrix> matrices;
};

/// Of the shader with these values for its specialization constants. Throws if that is not valid.
Reflection reflect(std::span<const std::uint32_t> spirv,
                   std::span<const std::uint32_t> specialization, bool spirv_1_6);

}  // namespace pumice::gpu
