// The choice of kernel and tile for a matmul.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "kernels/cycles.h"

namespace pumice::kernels {

/// A matmul at the largest sizes of a size class.
struct Problem {
  std::int64_t batch = 1;
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  /// What kernels may multiply in: float32, either 16-bit float, or int8.
  DType dtype = DType::Float32;
  /// Whether each is read as it is from a buffer of 16-bit floats.
  bool plain_a = false;
  bool plain_b = false;
  /// Whether the operands can be loaded as vectors along K.
  bool vector_a = false;
  bool vector_b = false;
  /// If not, whether they can across it, as in the gradient of a weight.
  bool across_a = false;
  bool across_b = false;
  bool to_texture = false;
  bool residual = false;   ///< the epilogue reads a tensor as large as the result
  int quantized_bits = 0;  ///< of an operand that is quantized
  bool narrowed = false;   ///< to float16, whose range the operands are known or made to suit
  bool fixed_k = false;    ///< it is the same throughout the class
  // These two occur only with one row.
  bool prologue = false;  ///< the row has reductions, and is computed once for each workgroup
  bool paired = false;    ///< there is a second B

  bool is_half() const { return item_size(dtype) == 2; }
  bool is_integer() const { return dtype == DType::Int8; }
  /// A few rows against quantized weights, as in the batched decode of a language model.
  bool is_skinny() const {
    return quantized_bits != 0 && batch == 1 && m > 1 && m <= 128 && n >= m;
  }
  double flops() const;
  std::string describe() const;
  /// All fields, as text.
  std::string key() const;
  auto operator<=>(const Problem&) const = default;
};

struct Tiling {
  enum class Kernel : std::uint8_t { Matvec, Portable, Khr, Fragments };
  Kernel kernel = Kernel::Portable;
  int threads = 0;
  /// The tile of a workgroup and the K of one step.
  int m = 0;
  int n = 0;
  int k = 0;
  /// The part of the tile that one thread (Portable), set of lanes (Matvec) or subgroup has.
  int part_m = 0;
  int part_n = 0;
  /// Sets of threads within the workgroup that share K.
  int slices = 1;
  /// Steps whose loads are under way at once; with Fragments, chunks of kFragmentK.
  int stages = 1;
  /// Workgroups that share K. A second dispatch adds up their results.
  int splits = 1;
  /// Weights of few bits may be multiplied in float16. A Matvec widens the sum of each group, and
  /// the Portable kernel that of each 16 products.
  bool halves = false;
  /// Copies of the operands' tiles in shared memory. With two, a step needs only one barrier.
  /// Fragments never has B there, and with none it has neither operand.
  int buffers = 1;
  /// The size of its subgroups; 0 where that does not matter or cannot be known.
  int subgroup = 0;
  /// Whether the next step's loads wait in registers while one is multiplied.
  bool prefetches = true;
  /// The words of K (Portable) or matrices (Khr) in a round of the innermost loop. With 0, as many
  /// as the instruction cache takes.
  int unrolled = 0;
  /// A Matvec has its one row in shared memory. With a prologue it must.
  bool stages_row = false;

  /// In which a Matvec goes through the columns of its tile.
  int rounds() const { return n / (threads / slices * part_n); }
  std::string describe() const;
  auto fields() {
    return std::tie(kernel, threads, m, n, k, part_m, part_n, slices, stages, splits, halves,
                    buffers, subgroup, prefetches, unrolled, stages_row);
  }
  bool operator==(const Tiling&) const = default;
};

/// The K that a subgroup of the Fragments kernel loads at once, and its lanes.
inline constexpr int kFragmentK = 32;
inline constexpr int kFragmentLanes = 32;

/// How a tiled kernel uses shared memory.
struct Staging {
  bool across_a = false;  ///< it lies there with its lines innermost
  bool across_b = false;
  bool acc = true;  ///< the whole tile of accumulators passes through it
  int packs = 0;    ///< its size, in units of 16 bytes
  int buffer_packs = 0;
  int merged_runs = 0;  ///< as in matmul_fragments.glsl
};
Staging staging_of(const Problem& problem, const Tiling& tiling, const Capabilities& caps);

/// Whether a tiled kernel loads without conditions. That is scheduled better among the many
/// matmuls of the largest tiles, and worse elsewhere.
bool has_long_loop(const Tiling& tiling, std::int64_t least_k);

/// The elements of an operand that a tiled kernel loads at once.
int pack_size(const Problem& problem, const Tiling& tiling, const Capabilities& caps);

/// The shape in which the Khr kernel multiplies.
inline const MatrixShape& matrix_for(const Problem& problem, const Capabilities& caps) {
  return problem.is_integer() ? caps.integer_matrix : caps.matrix;
}

/// The registers in which a thread of the Fragments kernel keeps operands and accumulators.
int fragment_registers(const Problem& problem, const Tiling& tiling);

/// The chunks for which a lane of that kernel loads B at once.
int span_of(const Problem& problem, const Tiling& tiling);

Staging fragment_staging(const Tiling& tiling, const Capabilities& caps);
/// Adds the Fragments tilings with that many splits.
void add_fragment_tilings(const Problem& problem, const Capabilities& caps, int splits,
                          std::vector<Tiling>& found);

Footprint footprint_of(const Problem& problem, const Tiling& tiling, const Capabilities& caps);

/// The tilings that work on the device and are not plainly wasteful.
std::vector<Tiling> candidates(const Problem& problem, const Capabilities& caps);

/// The tilings that share a cost model: those of each kernel, and apart from them those of one row,
/// with plain or with quantized weights, and Fragments for a skinny problem.
int family_of(const Problem& problem, const Tiling& tiling);

/// The terms of the fitted model that are not 0, as "name=value ".
std::string describe_terms(const Problem& problem, const Tiling& tiling, const Capabilities& caps);

/// By cycles.h.
double counted_time(const Problem& problem, const Tiling& tiling, const Capabilities& caps);

/// The time that a tiling takes, in microseconds, by the device's model.
double estimate(const Problem& problem, const Tiling& tiling, const Capabilities& caps);

/// The candidate with the lowest estimate.
Tiling default_tiling(const Problem& problem, const Capabilities& caps);

/// The best of those with as many splits that keep within a budget of `registers`, or else come
/// nearest.
std::optional<Tiling> tiling_within(int registers, const Problem& problem, int splits,
                                    const Capabilities& caps);

}  // namespace pumice::kernels
