#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pumice {

enum class Descriptor : std::uint8_t { Buffer, SampledImage, StorageImage, Uniform };

/// All that it takes to make a compute pipeline.
struct ShaderSource {
  std::string name;  ///< a label for debuggers
  std::string glsl;
  std::vector<Descriptor> descriptors;        ///< set 0, by binding
  std::vector<std::uint32_t> specialization;  ///< by constant id; 0 is the workgroup size
  /// By binding, the bytes that each uniform block is given. The GLSL must differ where these do.
  std::map<int, std::int64_t> block_bytes = {};
  bool full_subgroups = false;  ///< needs subgroups of Capabilities::subgroup
  /// Only a user's shader has it. Such a shader is checked before the driver sees it.
  std::optional<std::array<int, 3>> user_workgroup = {};
};

}  // namespace pumice
