// What the tilings of a matmul hold and do, for cycles.h.
#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "kernels/tiling.h"

namespace pumice::kernels {
namespace {

using MatmulKernel = Tiling::Kernel;

double bytes_of_a(const Problem& p) { return static_cast<double>(item_size(p.dtype)); }
double bytes_of_b(const Problem& p) {
  return p.quantized_bits != 0 ? p.quantized_bits / 8.0 : bytes_of_a(p);
}

/// The instructions that bring `elements` neighbours along K into registers.
double to_load(int elements, bool as_vector, bool converted) {
  return (as_vector ? 6 : 6.0 * elements) + (converted ? elements : 0);
}

Footprint matvec_footprint(const Problem& p, const Tiling& t) {
  const int pack = t.k / t.slices;
  const int columns = t.part_n * (p.paired ? 2 : 1);
  const int held = p.quantized_bits != 0 ? 2 + pack * p.quantized_bits / 32 : (p.is_half() ? 4 : 8);
  const int64_t staged = t.stages_row ? 4 * (p.k + pack + 2LL * t.threads) : 0;
  const int64_t partial =
      4LL * (p.paired ? 2 : 1) * t.m * t.n * ceil_div(t.slices, std::max(t.subgroup, 1));
  return {t.threads, t.subgroup,
          24 + t.m * (t.halves ? pack / 2 : pack) + held * columns * t.stages + t.m * columns,
          static_cast<int>(staged / (t.halves ? 2 : 1) + partial)};
}

Effort matvec_effort(const Problem& p, const Tiling& t) {
  constexpr double kCacheLine = 64;
  const int pack = t.k / t.slices;
  const int sides = p.paired ? 2 : 1;
  const int columns = t.part_n * sides;
  const int64_t lines = std::max(p.m, p.n);
  const bool vectors = p.m <= p.n ? p.vector_b : p.vector_a;
  // Lanes go along K, and so take whole cache lines only if memory does, or if there is just one.
  const double run = vectors ? t.k * bytes_of_b(p) : t.n * bytes_of_b(p);
  const double sharers = t.slices;
  return {
      .groups = p.batch * ceil_div(lines, t.n),
      .steps = real(t.rounds() * ceil_div(p.k, t.k)),
      .instructions = columns * (to_load(pack, vectors, true) + t.m * pack) / (t.halves ? 2 : 1) +
                      t.m * pack * (t.halves ? 0.5 : 1.0),
      .loaded_bytes =
          real(t.n) / t.rounds() * sides * t.k * bytes_of_b(p) * std::max(kCacheLine / run, 1.0),
      .waits = 1.0 / t.stages,
      .ending = 40 + t.rounds() * (columns * t.m * 4 + 8 * std::log2(sharers)) +
                2 * sharers / std::max(t.subgroup, 1) +
                (t.stages_row ? 60 + 8 * real(p.k) / t.threads : 0),
      .distinct_bytes = real(sides * p.batch * lines * p.k) * bytes_of_b(p)};
}

Effort tiled_effort(const Problem& p, const Tiling& t, const Capabilities& caps) {
  const bool portable = t.kernel == MatmulKernel::Portable;
  const int pack = pack_size(p, t, caps);
  const double threads = t.threads;
  const double multiply_adds = real(t.m) * t.n * t.k / threads;
  // In units of 16 bytes, for each thread.
  const double reads = multiply_adds * (1.0 / t.part_m + 1.0 / t.part_n) / pack;
  const bool widens = portable && pack == 4 && p.is_half();
  const auto to_stage = [&](int lines, bool as_vector, bool across, bool plain) {
    const double packs = std::ceil(real(lines) * t.k / pack / threads);
    return packs * (to_load(pack, as_vector || across, widens || (p.is_half() && !plain)) +
                    (portable && !across ? 4 : kSharedAccess));
  };
  const double own = real(t.m) * t.n / threads;
  const double results = real(p.batch * p.m * p.n);
  constexpr double kSector = 32;
  return {
      .groups = p.batch * t.splits * ceil_div(p.m, t.m) * ceil_div(p.n, t.n),
      .steps = real(ceil_div(ceil_div(p.k, t.splits), t.k)),
      .instructions =
          8 +
          (t.unrolled != 0 ? 6.0 * t.k / t.slices / (portable ? t.unrolled * pack / 4 : 16) : 0) +
          multiply_adds / (portable ? 1 : kMatrixRate / 2) / (pack / 4.0) +
          reads * kSharedAccess * (portable ? 1 : 2) +
          to_stage(t.m, p.vector_a, p.across_a, p.plain_a) +
          to_stage(t.n, p.vector_b, p.across_b, p.plain_b),
      .loaded_bytes = t.m * std::max(t.k * bytes_of_a(p), kSector) + t.n * t.k * bytes_of_b(p),
      .waits = t.prefetches ? 0.5 : 1,
      .barriers = t.buffers == 1 ? 2.0 : 1.0,
      .ending = 40 + own * (6 + (t.slices > 1 || !portable ? 2 * t.slices : 0)),
      .distinct_bytes =
          real(p.batch * p.k) * (real(p.m) * bytes_of_a(p) + real(p.n) * bytes_of_b(p)) +
          results * (t.splits > 1 ? 4.0 * t.splits : bytes_of_a(p))};
}

}  // namespace

Footprint footprint_of(const Problem& p, const Tiling& t, const Capabilities& caps) {
  if (t.kernel == MatmulKernel::Matvec) return matvec_footprint(p, t);
  const int shared = 16 * staging_of(p, t, caps).packs;
  if (t.kernel == MatmulKernel::Fragments)
    return {t.threads, t.subgroup, fragment_registers(p, t), shared};
  const int pack = pack_size(p, t, caps);
  const auto loads = [&](int lines) {
    return static_cast<int>(ceil_div(lines * t.k / pack, t.threads));
  };
  // A load has its four words and an address.
  const int loading = 5 * t.stages * (loads(t.m) + loads(t.n));
  const int accumulators = t.m * t.n * t.slices / t.threads;
  const MatrixShape& unit = matrix_for(p, caps);
  const bool portable = t.kernel == MatmulKernel::Portable;
  const int rounds = t.k / t.slices / (portable ? pack / 4 : unit.k);
  const int together =
      !caps.hoists_reads ? 1 : (t.unrolled != 0 ? t.unrolled : std::min(rounds, 4));
  const int lines = t.part_n + (portable || caps.hoists_reads ? t.part_m : unit.m);
  const int operands =
      portable ? together * lines : together * lines * unit.k * 4 / pack / t.subgroup + 16;
  // Such a compiler also copies the accumulators of a short loop.
  const int addresses =
      t.unrolled == 0 ? 16 : 14 + (portable && caps.hoists_reads ? accumulators / 2 : 0);
  return {
      t.threads, t.subgroup,
      accumulators + (t.prefetches ? operands + loading : std::max(operands, loading)) + addresses,
      shared};
}

double counted_time(const Problem& p, const Tiling& t, const Capabilities& caps) {
  const Footprint footprint = footprint_of(p, t, caps);
  if (t.kernel == MatmulKernel::Matvec) return time_of(matvec_effort(p, t), footprint, caps);
  const Effort merging{.distinct_bytes = 4 * real((t.splits + 1) * p.batch * p.m * p.n)};
  return time_of(tiled_effort(p, t, caps), footprint, caps) +
         (t.splits > 1 ? time_of(merging, footprint, caps) : 0);
}

}  // namespace pumice::kernels
