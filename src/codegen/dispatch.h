// What the compiler hands to the runtime for one kernel: plain data.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/region.h"
#include "base/shader_source.h"
#include "ir/index.h"

namespace pumice::codegen {

/// The status word is 0, or 1 + the number of an error. This bit is set besides if the error is an
/// overflow of float16, which goes before the failed checks that it may cause.
inline constexpr std::uint32_t kOverflowBit = 1U << 30U;
inline constexpr std::int64_t kStatusBytes = 4;

/// The most words in a row of a table. table.glsl has its format.
inline constexpr int kRowWords = 64;

struct Binding {
  Place place;
  Descriptor descriptor = Descriptor::Buffer;
  bool writes = false;
  /// The status word, to which any number of kernels may write at once.
  bool shared_status = false;
  /// It writes one part of a whole, and other kernels may write theirs at once.
  bool writes_part = false;
  /// It writes bytes by atomic exchanges of their words, which validation takes for reads too.
  bool exchanges = false;
  /// For a buffer too large for a descriptor, the first of two push words that get its address.
  int address_word = -1;
};

/// What a kernel may take. It shrinks each time that the driver turns a shader down.
struct Allowance {
  int registers = 0;  ///< as in Capabilities
  int refusals = 0;
};

struct Dispatch {
  ShaderSource shader;
  std::vector<Binding> bindings;  ///< those with descriptors come in the order of their numbers
  std::vector<ir::Index> words;   ///< push constants: functions of the symbols, or a loop's step
  ir::Index groups;               ///< workgroups, which are numbered in one dimension
  std::optional<std::array<ir::Index, 3>> grid;  ///< for a user's shader, in place of `groups`
  std::string label;                             ///< the kernel, its problem size and its tile
  double flops = 0;
  /// Its arithmetic and its loads at the largest sizes, in the unit of
  /// Capabilities::flops_per_submission, and the workgroups that share them.
  double work = 0;
  std::int64_t most_groups = 1;
  /// If it can run in pieces, the push word that gets the number of a piece's first workgroup.
  int first_group_word = -1;
  int pressure = 0;           ///< how much of the register budget it is expected to take
  bool wants_waves = false;   ///< Capabilities::least_waves applies
  bool may_overflow = false;  ///< it reports the error number that its Shader was given
};

}  // namespace pumice::codegen
