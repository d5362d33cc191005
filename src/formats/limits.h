// What a file may ask for. docs/limits.md states these.
#pragma once

#include <cstdint>
#include <string_view>

namespace pumice::formats {

inline constexpr int kMaxNodes = 100'000;
/// Of subgraphs, and of lists in arguments.
inline constexpr int kMaxNesting = 32;
inline constexpr std::uint64_t kMaxJsonBytes = 256 << 20;

/// What the compressed members of an archive may unpack to. Trained weights shrink by less than
/// half, and the constant is for buffers of zeros.
constexpr std::uint64_t max_unpacked_bytes(std::uint64_t archive_bytes) {
  return (std::uint64_t{2} << 30U) + 32 * archive_bytes;
}

void check_nodes(std::int64_t nodes);

/// Refuses JSON with too many nodes, values or levels. It allocates nothing and is many times as
/// fast as parsing, which is still left to tell whether the text is JSON. What it refuses
/// in the start of a text, it refuses in the whole.
void check_json(std::string_view text);

}  // namespace pumice::formats
