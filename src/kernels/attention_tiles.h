// The choice of kernel and tile for attention.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tuple>

#include "kernels/cycles.h"

namespace pumice::kernels {

/// Attention at the largest sizes of a size class.
struct AttentionProblem {
  std::int64_t batch = 1;
  std::int64_t rows = 1;
  std::int64_t keys = 1;
  int head = 1;                  ///< the size of a query or a key
  int width = 1;                 ///< and of a value
  DType dtype = DType::Float32;  ///< the narrowest that kernels may multiply in
  int reserved_bytes = 0;        ///< of shared memory
  bool streams = false;          ///< all splits together have over ir::kManyKeys
};

/// The fields are those of the attention_*.glsl files, as far as each has them.
struct AttentionTile {
  enum class Kernel : std::uint8_t { Decode, Matrices, Portable, Quads };

  Kernel kernel = Kernel::Portable;
  int threads = 0;
  int rows = 0;
  int keys = 0;
  int head = 0;  ///< with its padding
  int width = 0;
  DType dtype = DType::Float32;  ///< of the packs
  int row_threads = 1;
  int lanes = 1;
  int blocks = 1;  ///< for Decode, the rows of a thread
  int slices = 1;
  int parts = 1;
  int buffers = 1;
  int chunk = 0;
  int head_chunk = 0;
  int shared_packs = 0;
  int subgroup = 0;
  int unrolled = 0;

  std::string_view name() const;
  auto fields() {
    return std::tie(kernel, threads, rows, keys, head, width, dtype, row_threads, lanes, blocks,
                    slices, parts, buffers, chunk, head_chunk, shared_packs, subgroup, unrolled);
  }
};

Footprint footprint_of(const AttentionTile& tile, const Capabilities& caps);
/// By cycles.h.
double counted_time(const AttentionProblem& problem, const AttentionTile& tile,
                    const Capabilities& caps);

/// The best tile that keeps within a budget of `registers`, or else the one that comes nearest.
AttentionTile choose_tile(const AttentionProblem& problem, int registers, const Capabilities& caps);

using ChooseAttentionTile = std::function<decltype(choose_tile)>;

}  // namespace pumice::kernels
