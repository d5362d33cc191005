// Which tilings there are.
#include "kernels/tiling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/dtype.h"
#include "base/math.h"

namespace pumice::kernels {
namespace {

using MatmulKernel = Tiling::Kernel;

constexpr int kMostMatvecRows = 8;

int shared_packs(const Capabilities& caps) { return caps.shared_bytes / kPackBytes; }

/// Powers of two from `least`, up to `most` or to the first that covers `size`.
std::vector<int> tile_sizes(int least, int most, int64_t size) {
  std::vector<int> sizes{least};
  while (sizes.back() < most && sizes.back() < size) sizes.push_back(sizes.back() * 2);
  return sizes;
}

/// The counts that are not powers of two serve only to have all loads under way at once.
std::vector<int> stage_counts(int64_t steps) {
  std::vector<int> counts = tile_sizes(1, 4, steps);
  if (steps == 3) counts.back() = 3;
  if (steps == 5 || steps == 6) counts.push_back(6);
  return counts;
}

/// Quantized weights are so few bytes that reading the row again for every few columns would tell.
/// So there are also tiles of which each multiprocessor gets just one, two or four.
std::set<int> round_counts(const Problem& problem, int round_columns, const Capabilities& caps) {
  constexpr int64_t kWidest = 1024;
  std::set<int> counts{1};
  if (problem.m > 1 || problem.quantized_bits == 0) return counts;
  for (const int64_t each : {1, 2, 4}) {
    const int64_t tiles = std::max<int64_t>(each * caps.multiprocessors / problem.batch, 1);
    const int64_t columns = std::min(ceil_div(problem.n, tiles), kWidest);
    counts.insert(static_cast<int>(ceil_div(columns, round_columns)));
  }
  return counts;
}

void add_matvecs(const Problem& problem, const Capabilities& caps, int threads, int subgroup,
                 int pack, std::vector<Tiling>& found) {
  const int rows = static_cast<int>(std::min(problem.m, problem.n));
  const int64_t columns = std::max(problem.m, problem.n);
  const int64_t packs = ceil_div(problem.k, pack);
  const bool halves =
      problem.dtype == DType::Float16 && caps.float16 && problem.quantized_bits % 8 != 0;
  const int acc = problem.paired ? 2 : 1;
  const int most_loads = caps.compiles_slowly ? acc : (rows == 1 ? 8 : (rows == 2 ? 4 : 2));
  const int64_t staged = (packs + 1) * pack * (halves ? 2 : 4) + 8LL * threads;
  // Lanes that each load a long pack of the row would take a cache line apiece.
  const bool may_stage = problem.m == 1 && problem.quantized_bits != 0 && problem.fixed_k;
  for (const int lanes : tile_sizes(1, subgroup != 0 ? threads : 32, packs)) {
    for (const int own : tile_sizes(1, rows == 1 ? 8 : 1, columns)) {
      for (const int rounds : round_counts(problem, threads / lanes * own, caps)) {
        const int n = threads / lanes * own * rounds;
        const int64_t sums = 4LL * acc * rows * n * ceil_div(lanes, std::max(subgroup, 1));
        const bool has_room = staged + sums <= caps.shared_bytes;
        if (problem.prologue ? !has_room : sums > caps.shared_bytes) continue;
        const int64_t steps = ceil_div(packs, lanes);
        for (const int stages : may_stage ? stage_counts(steps) : tile_sizes(1, 4, steps)) {
          if (own * stages * acc > (threads > 512 ? most_loads / 2 : most_loads)) continue;
          Tiling tiling{MatmulKernel::Matvec,
                        threads,
                        rows,
                        n,
                        pack * lanes,
                        0,
                        own,
                        lanes,
                        stages,
                        1,
                        halves,
                        1,
                        subgroup};
          tiling.stages_row = problem.prologue || (may_stage && has_room);
          found.push_back(tiling);
        }
      }
    }
  }
}

/// Gives each of `workers` an equal, nearly square part of the tile, no smaller than `least`.
bool divide(Tiling& tiling, int workers, const MatrixShape& least) {
  tiling.part_m = tiling.m;
  tiling.part_n = tiling.n;
  for (; workers > 1; workers /= 2) {
    const bool halve_n =
        tiling.part_n > least.n && (tiling.part_n >= tiling.part_m || tiling.part_m <= least.m);
    (halve_n ? tiling.part_n : tiling.part_m) /= 2;
  }
  return tiling.part_m >= least.m && tiling.part_n >= least.n &&
         tiling.k >= least.k * tiling.slices;
}

bool fits_registers(const Tiling& tiling, int pack, const Capabilities& caps) {
  constexpr int kMostAccumulators = 128;
  const int most_packs = tiling.stages % 3 == 0 ? 24 : 16;
  const int packs = tiling.stages * (tiling.m + tiling.n) * tiling.k / pack;
  const bool roomy = tiling.threads <= 256 &&
                     (tiling.kernel == MatmulKernel::Khr || caps.registers > kMostAccumulators);
  return tiling.m * tiling.n * tiling.slices * (tiling.halves ? 2 : 1) <=
             kMostAccumulators / (roomy ? 1 : 2) * tiling.threads &&
         packs <= most_packs * tiling.threads;
}

/// Whether each thread does few loads and multiplications in a step.
bool is_compact(const Tiling& tiling, const MatrixShape& unit, int pack) {
  const bool portable = tiling.kernel == MatmulKernel::Portable;
  const int packs = (tiling.m + tiling.n) * tiling.k / pack;
  const int area = tiling.part_m * tiling.part_n;
  const bool few =
      portable ? area <= 16 : area * tiling.k <= 2 * tiling.slices * unit.m * unit.n * unit.k;
  return few && tiling.stages == 1 && tiling.buffers == 1 && tiling.slices == 1 &&
         packs <= 3 * tiling.threads;
}

bool complete(const Problem& problem, Tiling& tiling, const Capabilities& caps) {
  const int pack = pack_size(problem, tiling, caps);
  const MatrixShape& unit = matrix_for(problem, caps);
  if (tiling.kernel == MatmulKernel::Portable &&
      !divide(tiling, tiling.threads / tiling.slices, {4, 4, pack}))
    return false;
  if (tiling.kernel == MatmulKernel::Khr) {
    const int subgroups = tiling.threads / tiling.subgroup;
    if (subgroups < tiling.slices || !divide(tiling, subgroups / tiling.slices, unit)) return false;
  }
  const Staging staging = staging_of(problem, tiling, caps);
  if (tiling.slices > 1 && !staging.acc) return false;
  if (caps.compiles_slowly && !is_compact(tiling, unit, pack)) return false;
  if (staging.packs + (tiling.halves ? 1 : 0) > shared_packs(caps)) return false;
  return caps.fitted ? fits_registers(tiling, pack, caps)
                     : fits(footprint_of(problem, tiling, caps), caps.registers, caps);
}

/// Adds the tiles for the kernel, threads, subgroup, splits and loops of `kind`.
void add_tiles(const Problem& problem, const Capabilities& caps, const Tiling& kind,
               std::vector<Tiling>& found) {
  const bool portable = kind.kernel == MatmulKernel::Portable;
  const int64_t k_size = ceil_div(problem.k, kind.splits);
  const int pack = pack_size(problem, kind, caps);
  const int most = portable && caps.fitted ? 128 : 256;
  const int least_area = portable ? 2048 : 1024;
  // Deep pipelines take registers, and only timings can tell whether they repay them.
  const int most_packs = kind.halves ? 8 : (caps.fitted ? 32 : 16);
  for (const int n : tile_sizes(portable && !caps.compiles_slowly ? 4 : 16, most, problem.n)) {
    // However few rows there are, some tile must have work for all threads.
    for (const int m : tile_sizes(16, std::max(most, least_area / n),
                                  std::max<int64_t>({problem.m, 32, least_area / n}))) {
      const int64_t groups = problem.batch * ceil_div(problem.m, m) * ceil_div(problem.n, n);
      if (kind.splits > 1 && groups * kind.splits > 3LL * caps.multiprocessors) continue;
      for (const int k : tile_sizes(2 * pack, most_packs * pack, k_size)) {
        for (const int slices : {1, 2, 4, 8}) {
          for (const int stages : stage_counts(caps.fitted ? ceil_div(k_size, k) : 1)) {
            Tiling tiling{kind.kernel, kind.threads, m, n, k, 0, 0, slices, stages, kind.splits};
            tiling.subgroup = kind.subgroup;
            tiling.halves = kind.halves;
            tiling.prefetches = kind.prefetches;
            tiling.unrolled = kind.unrolled;
            if (!complete(problem, tiling, caps)) continue;
            found.push_back(tiling);
            tiling.buffers = 2;
            if (k_size > k && complete(problem, tiling, caps)) found.push_back(tiling);
          }
        }
      }
    }
  }
}

void add_leaner_tiles(const Problem& problem, const Capabilities& caps, Tiling kind,
                      std::vector<Tiling>& found) {
  kind.prefetches = false;
  add_tiles(problem, caps, kind, found);
  kind.unrolled = kind.kernel == MatmulKernel::Portable ? 2 : 1;
  add_tiles(problem, caps, kind, found);
  kind.prefetches = true;
  add_tiles(problem, caps, kind, found);
}

/// Two products then take one instruction.
bool may_sum_in_halves(const Problem& problem, const Capabilities& caps) {
  return problem.narrowed && problem.quantized_bits % 8 != 0 && caps.float16 && caps.fitted &&
         !caps.half_dot;
}

}  // namespace

std::string Problem::describe() const {
  return fmt::format("{}{}x{}x{}{}{}{}", batch > 1 ? fmt::format("{} of ", batch) : "", m, n, k,
                     paired ? " twice" : "",
                     quantized_bits != 0 ? fmt::format(" int{}", quantized_bits)
                                         : (is_integer() ? " in integers" : ""),
                     prologue ? " with prologue" : "");
}

std::string Problem::key() const {
  return fmt::format("{} {} {:d}", describe(), dtype,
                     fmt::join({plain_a, plain_b, vector_a, vector_b, across_a, across_b,
                                to_texture, residual, narrowed},
                               ""));
}

double Problem::flops() const {
  return (paired ? 4.0 : 2.0) * static_cast<double>(batch * m * n) * static_cast<double>(k);
}

std::string Tiling::describe() const {
  constexpr std::array kNames = {"matvec", "portable", "khr", "fragments"};
  return fmt::format(
      "{} {}x{}x{}{} t{}{} slices {} stages {}{}{}{}{}{}{}{}",
      kNames.at(static_cast<std::size_t>(kernel)), m, n, k,
      kernel == MatmulKernel::Fragments ? fmt::format(" by {}x{}", part_m, part_n) : "", threads,
      subgroup != 0 ? fmt::format("/{}", subgroup) : "", slices, stages,
      prefetches ? "" : " unfetched", unrolled != 0 ? " rolled" : "",
      buffers == 1 ? "" : (buffers > 1 ? " double" : " direct"),
      splits > 1 ? fmt::format(" splits {}", splits) : "", stages_row ? " staged" : "",
      kernel == MatmulKernel::Matvec && rounds() > 1 ? fmt::format(" rounds {}", rounds()) : "",
      kernel == MatmulKernel::Portable && halves ? " in halves" : "");
}

bool has_long_loop(const Tiling& tiling, int64_t least_k) {
  return tiling.m * tiling.n >= 128 * 256 && tiling.prefetches &&
         tiling.stages * tiling.buffers == 1 && ceil_div(least_k, tiling.k) >= 8;
}

int pack_size(const Problem& problem, const Tiling& tiling, const Capabilities& caps) {
  const bool portable = tiling.kernel == MatmulKernel::Portable;
  // A matrix must start where a pack does, so shallow ones leave half of each empty.
  if (problem.is_integer())
    return portable ? kPackBytes : std::min(kPackBytes, caps.integer_matrix.k);
  return portable && !tiling.halves && !(caps.half_dot && problem.dtype == DType::Float16) ? 4 : 8;
}

Staging staging_of(const Problem& problem, const Tiling& tiling, const Capabilities& caps) {
  if (tiling.kernel == MatmulKernel::Fragments) return fragment_staging(tiling, caps);
  // The sizes here are those of staging.glsl.
  Staging staging{.across_a = problem.across_a, .across_b = problem.across_b};
  if (tiling.kernel == MatmulKernel::Khr) {
    // A matrix must start where a pack does.
    staging.across_a &= matrix_for(problem, caps).m % 8 == 0;
    staging.across_b &= matrix_for(problem, caps).n % 8 == 0;
  }
  const int depth = tiling.k / pack_size(problem, tiling, caps);
  const auto packs = [&](int lines, bool across) {
    if (tiling.kernel == MatmulKernel::Portable) return lines * depth + std::max(depth, 8);
    return across ? tiling.k * (lines / 8 + 1) : lines * (depth + 1);
  };
  staging.buffer_packs = packs(tiling.m, staging.across_a) + packs(tiling.n, staging.across_b);
  int acc = tiling.slices * tiling.m * (tiling.n / 4 + 1);
  staging.acc =
      tiling.kernel == MatmulKernel::Portable ? tiling.slices > 1 : acc <= shared_packs(caps);
  // The workgroups of a multiprocessor share its memory, so strips let more of them run at once.
  const int64_t groups =
      problem.batch * tiling.splits * ceil_div(problem.m, tiling.m) * ceil_div(problem.n, tiling.n);
  if (tiling.kernel == MatmulKernel::Khr && tiling.slices == 1 &&
      acc > staging.buffer_packs * tiling.buffers &&
      acc * ceil_div(groups, caps.multiprocessors) > shared_packs(caps))
    staging.acc = false;
  if (!staging.acc) {
    const bool strips = tiling.kernel == MatmulKernel::Khr;
    acc = strips ? tiling.threads / tiling.subgroup * matrix_for(problem, caps).m *
                       (tiling.part_n / 4 + 1)
                 : 0;
  }
  staging.packs = std::max({staging.buffer_packs * tiling.buffers, acc, 1});
  return staging;
}

std::vector<Tiling> candidates(const Problem& problem, const Capabilities& caps) {
  const bool matrices =
      problem.is_integer() ? caps.integer_matrix.m != 0 : caps.has_matrix_for(problem.dtype);
  const MatmulKernel kernel = matrices ? MatmulKernel::Khr : MatmulKernel::Portable;
  const bool emulated = problem.is_half() && caps.emulates_fragments;
  const bool fragments = emulated || (problem.is_half() && matrices && caps.fragments);
  const int64_t thin_side = std::min(problem.m, problem.n);
  const bool thin =
      thin_side <= kMostMatvecRows && !problem.to_texture && !(fragments && problem.is_skinny());
  std::vector<Tiling> found;
  std::vector<Tiling> matvecs;
  // With one row, a thread takes about 16 bytes of quantized weights at once.
  const int widest_pack =
      thin_side == 1 && problem.quantized_bits != 0 ? (problem.quantized_bits == 8 ? 16 : 32) : 8;
  for (const int subgroup : caps.subgroup_sizes()) {
    for (const int threads : {128, 256, 512, 1024}) {
      if (threads > caps.most_threads(subgroup) || (threads > 512 && widest_pack == 8)) break;
      for (int pack = widest_pack; thin && pack >= (caps.fitted ? widest_pack : 8); pack /= 2)
        add_matvecs(problem, caps, threads, subgroup, pack, caps.fitted ? found : matvecs);
      // One size serves all matrices, so that the check at a device's first use covers them.
      if ((thin && thin_side <= 2) || (matrices && subgroup != caps.subgroup)) continue;
      const bool sized = matrices || caps.widest_subgroup > caps.subgroup || !caps.fitted;
      constexpr int64_t kLeastSplitK = 256;
      for (const int splits : {1, 2, 3, 4, 6, 8, 16, 32, 64, 128}) {
        if (splits > 1 && problem.k < splits * kLeastSplitK * (splits > 16 ? 4 : 1)) break;
        if (fragments && threads == 128) add_fragment_tilings(problem, caps, splits, found);
        // Only the staged kernels can turn over an A that lies across K.
        if (fragments && (!problem.across_a || emulated)) continue;
        const Tiling kind{.kernel = kernel,
                          .threads = threads,
                          .splits = splits,
                          .subgroup = sized ? subgroup : 0};
        add_tiles(problem, caps, kind, found);
        if (!matrices && may_sum_in_halves(problem, caps)) {
          Tiling in_halves = kind;
          in_halves.halves = true;
          add_tiles(problem, caps, in_halves, found);
        }
        if (!caps.fitted) add_leaner_tiles(problem, caps, kind, found);
      }
    }
  }
  std::ranges::copy_if(matvecs, std::back_inserter(found), [&](const Tiling& tiling) {
    return fits(footprint_of(problem, tiling, caps), caps.registers, caps);
  });
  // A long row of A may leave too little shared memory for any to have its waves.
  return found.empty() ? matvecs : found;
}

}  // namespace pumice::kernels
