// What the tiles of attention hold and do, for cycles.h.
#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/math.h"
#include "kernels/attention_tiles.h"

namespace pumice::kernels {
namespace {

using AttentionKernel = AttentionTile::Kernel;

/// The instructions that turn a score into a weight, and that bring 16 bytes into shared memory.
constexpr double kToWeigh = 10;
constexpr double kToStage = 14;

int shares(int items, int sharers) { return static_cast<int>(ceil_div(items, sharers)); }
int pack_of(const AttentionTile& tile) { return 16 / static_cast<int>(item_size(tile.dtype)); }

/// The packs of a key, and the keys of a step, that a thread of the decode kernel has.
int own_packs(const AttentionTile& t) {
  return shares(std::max(t.head, t.width) / pack_of(t), t.lanes);
}
int turns(const AttentionTile& t) { return t.keys * t.lanes / t.row_threads; }

int own_rows(const AttentionTile& t) { return t.rows * t.row_threads / t.threads; }
int own_keys(const AttentionTile& t) { return t.keys / t.row_threads; }
int own_quads(const AttentionTile& t) { return shares(t.width / 4, t.row_threads); }

Footprint decode_footprint(const AttentionTile& t) {
  const int own = own_packs(t);
  const int for_each_row = own * (4 + 2 * pack_of(t)) + turns(t);
  return {t.threads, t.subgroup, 20 + t.blocks * for_each_row + turns(t) * 8 * own,
          t.blocks * t.threads / t.subgroup * (own * t.lanes * 32 + 16) +
              (t.rows + 2) * own * t.lanes * 16};
}

Footprint matrices_footprint(const AttentionTile& t, const Capabilities& caps) {
  const MatrixShape& unit = caps.matrix;
  const int own_keys = t.keys / t.slices;
  const int own = std::max(t.head, t.width) / t.parts;
  const int held = (t.blocks * unit.m * ((t.head / 2 + t.width) / t.parts + own_keys) +
                    (caps.hoists_reads ? own_keys * own / 2 : unit.k * unit.n)) /
                   t.subgroup;
  const int loads =
      shares(t.keys * t.head / 8, t.threads) + shares(t.keys * t.width / 8, t.threads);
  const int scratch = (caps.fragments ? 0 : unit.m * (4 * unit.n + 2 * unit.k)) +
                      (t.parts > 1 ? 4 * unit.m * t.keys : 0);
  return {t.threads, t.subgroup, 32 + held + 4 * loads,
          16 * t.shared_packs + t.threads / t.subgroup * scratch};
}

Footprint chunked_footprint(const AttentionTile& t, const Capabilities& caps) {
  const int rows = own_rows(t);
  const int loads =
      std::max(shares(t.rows * t.head_chunk, t.threads) + shares(t.keys * t.head_chunk, t.threads),
               shares(t.chunk * t.width / pack_of(t), t.threads));
  const int held = rows * (own_keys(t) + 4 * own_quads(t) + 2);
  const int scratch = (t.kernel == AttentionKernel::Portable ? 2 : 1) *
                      (t.subgroup >= t.row_threads ? 1 : t.threads);
  const int shared = 16 * (t.shared_packs + scratch);
  if (t.kernel == AttentionKernel::Portable)
    return {t.threads, t.subgroup, held + 16 + 4 * (rows + own_keys(t)) + 8 * loads, shared};
  const int operands =
      (rows + std::max(own_keys(t), 4 * own_quads(t))) * (caps.hoists_reads ? t.unrolled : 1);
  return {
      t.threads, t.subgroup,
      held + std::max(operands, 4 * loads) + std::max(2 * loads - 6, 0) + (t.unrolled > 4 ? 10 : 8),
      shared};
}

}  // namespace

Footprint footprint_of(const AttentionTile& tile, const Capabilities& caps) {
  if (tile.kernel == AttentionKernel::Decode) return decode_footprint(tile);
  return tile.kernel == AttentionKernel::Matrices ? matrices_footprint(tile, caps)
                                                  : chunked_footprint(tile, caps);
}

double counted_time(const AttentionProblem& problem, const AttentionTile& t,
                    const Capabilities& caps) {
  const auto element = static_cast<double>(item_size(problem.dtype));
  const double threads = t.threads;
  const double both = t.head + t.width;
  Effort effort{
      .groups = problem.batch * ceil_div(problem.rows, t.rows),
      .steps = static_cast<double>(ceil_div(problem.keys, t.keys)),
      .loaded_bytes = t.keys * both * element,
      .ending = 60 + 8.0 * t.rows * t.width * t.slices / threads,
      .distinct_bytes =
          static_cast<double>(problem.batch * (problem.rows + problem.keys)) * both * element};
  if (t.kernel == AttentionKernel::Decode) {
    const int elements = own_packs(t) * pack_of(t);
    effort.instructions =
        turns(t) * 2 * elements +
        t.blocks * (turns(t) * (2 * elements + 2 * std::log2(t.lanes) + 2 * kToWeigh) + elements);
    effort.waits = 1;
    effort.ending += 2 * t.blocks * elements * std::log2(t.subgroup / t.lanes) +
                     8.0 * t.row_threads / t.subgroup;
  } else if (t.kernel == AttentionKernel::Matrices) {
    const double multiply_adds = t.rows * t.keys * both / threads;
    const double scores = 1.0 * t.rows * t.keys * t.parts / threads;
    effort.instructions =
        40 + multiply_adds * (1 / kMatrixRate + 2 * kSharedAccess / 8 / caps.matrix.m) +
        scores * (1.5 * kToWeigh + (t.parts > 1 ? t.parts + 1 : 0)) +
        kToStage * t.keys * both / 8 / threads;
    effort.waits = 0.5;
    effort.barriers = (t.buffers == 1 ? 2 : 1) + (t.parts > 1 ? 1 : 0);
  } else {
    const int rows = own_rows(t);
    const int head_packs = t.head / pack_of(t);
    const double words = 4.0 * t.keys / pack_of(t);
    const double chunks = 1.0 * head_packs / t.head_chunk + 1.0 * t.keys / t.chunk;
    const double exchanges = 2 * std::log2(t.row_threads) * (t.subgroup >= t.row_threads ? 1 : 3);
    effort.instructions =
        head_packs * (4 * rows * own_keys(t) + kSharedAccess * (rows + own_keys(t))) +
        words * (4 * rows * own_quads(t) + kSharedAccess * (rows / 4.0 + own_quads(t))) +
        rows * (kToWeigh * own_keys(t) + 4 * own_quads(t) + exchanges) +
        kToStage * ((t.rows + t.keys) * head_packs + words * t.width / 4) / threads + chunks * 16 +
        rows * own_keys(t) * 0.5 * t.keys / t.chunk +
        (t.unrolled != 0 ? 5.0 * (4 * head_packs + words) / t.unrolled : 0);
    effort.loaded_bytes += t.rows * t.head * element;
    effort.waits = chunks * (t.kernel == AttentionKernel::Portable ? 0.5 : 1);
    effort.barriers = chunks * (t.buffers == 1 ? 2 : 1);
  }
  return time_of(effort, footprint_of(t, caps), caps);
}

}  // namespace pumice::kernels
