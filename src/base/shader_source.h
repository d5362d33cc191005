#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pumice {

enum class Descriptor : std::uint8_t {
  Buffer,
  SampledImage,
  StorageImage,
  Uniform,
  ImageWithSampler
};

/// All that it takes to make a compute pipeline.
struct ShaderSource {
  std::string name;  ///< a label for debuggers
  std::string glsl;
  std::vector<Descriptor> descriptors;        ///< set 0, by binding
  std::vector<std::uint32_t> specialization;  ///< by constant id; 0 is the workgroup size
  /// By binding, the bytes that each uniform block is given. The GLSL must differ where these do.
  std::map<int, std::int64_t> block_bytes = {};
  int subgroup = 0;             ///< the size that it is made for; 0 leaves that to the driver
  bool full_subgroups = false;  ///< it is wrong with any other size, or with lanes missing
  /// Only a user's shader has it. Such a shader is checked before the driver sees it.
  std::optional<std::array<int, 3>> user_workgroup = {};
  /// A user's shader that comes compiled. Then `glsl` is a comment that tells it from all others.
  std::vector<std::uint32_t> spirv = {};
};

/// What a driver tells of the machine code that it has made. A 0 may mean that it does not tell.
struct ShaderStats {
  int subgroup = 0;
  int registers = 0;  ///< 32-bit words of each thread
  int spills = 0;     ///< in the driver's own unit: registers, stores or bytes
  int waves = 0;      ///< subgroups that fit a SIMD at once
};

}  // namespace pumice
