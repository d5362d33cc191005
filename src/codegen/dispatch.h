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

struct Dispatch {
  ShaderSource shader;
  std::vector<Binding> bindings;  ///< those with descriptors come in the order of their numbers
  std::vector<ir::Index> words;   ///< push constants: functions of the symbols, or a loop's step
  ir::Index groups;               ///< workgroups, which are numbered in one dimension
  std::optional<std::array<ir::Index, 3>> grid;  ///< for a user's shader, in place of `groups`
  std::string label;                             ///< the kernel, its problem size and its tile
  double flops = 0;
  bool may_overflow = false;  ///< it reports the error number that its Shader was given
};

}  // namespace pumice::codegen
