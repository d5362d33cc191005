// The time of a tiling as a weighted sum of terms. The weights were fitted to an H100 with
// bench/fit_tilings.py; on other GPUs the terms still scale with the multiprocessors.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/math.h"
#include "kernels/tiling.h"

namespace pumice::kernels {
namespace {

using Kernel = Tiling::Kernel;

constexpr std::size_t kTerms = 38;

/// By family_of(), in microseconds.
constexpr std::array<std::array<double, kTerms>, 5> kWeights = {{
#include "kernels/weights.inc"
}};

double real(int64_t value) { return static_cast<double>(value); }

std::vector<double> one_row_terms(const Problem& p, const Tiling& t, const Capabilities& caps) {
  const double groups = real(p.batch * ceil_div(std::max(p.m, p.n), t.n));
  const double steps = real(ceil_div(p.k, t.k));
  const double pack = real(t.k / t.slices);
  const double columns = t.part_n * (p.paired ? 2 : 1);
  const double threads = t.threads;
  const double registers = 24 + (t.halves ? pack / 2 : pack) + 5 * columns * t.stages + columns;
  const double resident =
      std::max(1.0, std::floor(std::min(65536 / (registers * threads), 2048 / threads)));
  const double load = std::ceil(groups / caps.multiprocessors);
  const double waves = std::ceil(load / resident);
  const double all = load * threads / 1e3;  // thousands of threads on a multiprocessor
  const double products = steps * columns * pack;
  const double decoded = p.coded_bits != 0 && !t.halves ? products : 0;
  const double prologue = p.prologue ? real(p.k) : 0;
  const bool vectors = p.m == 1 ? p.vector_b : p.vector_a;
  // A team that is too narrow takes only a part of each cache line.
  const double scattered =
      vectors ? std::max(0.0, 8.0 / t.slices - 1) : std::min(t.slices, 32) / 4.0;
  std::vector<double> terms{1,
                            waves,
                            waves * std::ceil(steps / t.stages),
                            waves * steps,
                            waves * products / 1e2,
                            waves * decoded / 1e2,
                            waves * prologue / threads / 1e1,
                            all,
                            all * steps * columns,
                            all * decoded / 1e2,
                            all * steps * pack / 1e2 * (p.prologue ? 1 : 0),
                            all * steps * pack * pack / 1e3 * (p.prologue ? 0 : 1),
                            all * columns,
                            all * steps * columns * scattered,
                            load * prologue / 1e3,
                            load,
                            waves * t.slices / 1e2,
                            t.halves ? all * products / 1e2 : 0,
                            columns * t.stages * (pack / 8),  // code that must be fetched
                            prologue / threads / 1e1};
  terms.resize(kTerms);
  return terms;
}

}  // namespace

std::vector<double> cost_terms(const Problem& p, const Tiling& t, const Capabilities& caps) {
  if (t.kernel == Kernel::Matvec && t.m == 1) return one_row_terms(p, t, caps);
  const bool matvec = t.kernel == Kernel::Matvec;
  const Staging staging = matvec ? Staging{.packs = t.threads / 4} : staging_of(p, t, caps);
  const double tiles =
      real(matvec ? ceil_div(std::max(p.m, p.n), t.n) : ceil_div(p.m, t.m) * ceil_div(p.n, t.n));
  const double groups = real(p.batch * t.splits) * tiles;
  const double steps = real(ceil_div(ceil_div(p.k, t.splits), t.k));

  // One step of one workgroup: 16-byte loads, and thousands of multiplications.
  const double pack = matvec ? 8 : pack_size(p, t, caps);
  const double a = (matvec ? t.m * t.n : t.m) * t.k / pack;
  const double b = t.n * t.k / pack;
  const double area = t.m * t.n;
  // Integers take as long for each pack as floats do.
  const double products =
      area * t.k / 1e3 * (p.integer && !matvec ? (t.kernel == Kernel::Portable ? 4 : 8) / pack : 1);
  const double shared_reads = t.part_m > 0 ? products / t.part_m + products / t.part_n : 0;
  const double scalar =
      (p.vector_a || staging.across_a ? 0 : a) + (p.vector_b || staging.across_b ? 0 : b);
  const double indexed = (p.plain_a || !p.half ? 0 : a) + (p.plain_b || !p.half ? 0 : b);
  const double staged = (staging.a ? a : 0) + (staging.b ? b : 0);

  // A multiprocessor gets `load` workgroups, and runs as many at once as its resources allow.
  // The H100 gives them all no more shared memory than one may have.
  const double waiting = staged * t.stages + (a + b - staged);
  const double registers = 64 + (area * t.slices + 4 * waiting) / t.threads;
  const double resident =
      std::max(1.0, std::floor(std::min({65536 / (registers * t.threads), 2048.0 / t.threads,
                                         caps.shared_bytes / 16.0 / staging.packs})));
  const double load = std::ceil(groups / caps.multiprocessors);
  const double waves = std::ceil(load / resident);
  const double work = load * steps;    // for what is bound by throughput
  const double chain = waves * steps;  // for what is bound by latency
  const double threads = t.threads;
  // The loads of the first batch start with the kernel, if the sums are staged.
  const double store_batches =
      area / threads <= 16 && staging.sums ? 0 : std::ceil(area / threads / 16);
  const double results = real(p.batch * p.m * p.n) / caps.multiprocessors;
  return {1,
          waves,
          chain,
          waves * std::ceil(steps / t.stages),
          chain * (a + b) / threads,
          chain * products / threads,
          chain * scalar / threads,
          chain * indexed / threads,
          waves * area / threads,
          waves * t.slices,
          work * (a + b) / 1e3,
          work * staged / 1e3,
          work * scalar / 1e3,
          work * indexed / 1e3,
          work * products / 1e3,
          work * shared_reads / 1e3,
          load * threads / 1e3,
          load * area * t.slices / 1e3,
          load * area / 1e3 * (staging.sums ? 0 : 1),
          work * std::max(0.0, registers - 160) / 100,
          t.stages * (staged + 3 * scalar + indexed) / threads,  // code that must be fetched
          t.splits > 1 ? 1.0 : 0.0,
          (t.splits > 1 ? t.splits : 0) * results / 1e3,
          real(p.batch * (p.m + p.n) * p.k) / caps.multiprocessors / 1e4,
          work * std::max(0.0, registers - 0.75 * 65536 / threads) / 100,  // spills
          t.k / pack < 8 ? work * (a + b) / 1e3 : 0,                       // parts of cache lines
          p.coded_bits != 0 ? work * b / 1e3 : 0,
          p.coded_bits != 0 ? chain * b / threads : 0,
          t.buffers == 1 ? chain : 0,
          t.buffers == 1 ? work * staged / 1e3 / std::min(resident, load) : 0,
          work * products / 1e3 / std::min(resident, load) / (threads / 128),
          t.stages * products / threads,  // code that must be fetched
          chain * threads / 1e3,
          chain / t.stages,
          has_long_loop(t, ceil_div(p.k, t.splits)) ? 0 : work * products / 1e3,
          waves * store_batches,
          p.residual ? waves * store_batches : 0,
          p.residual ? waves : 0};
}

int family_of(const Tiling& tiling) {
  constexpr int kOneRow = 4;
  return tiling.kernel == Kernel::Matvec && tiling.m == 1 ? kOneRow
                                                          : static_cast<int>(tiling.kernel);
}

double estimate(const Problem& problem, const Tiling& tiling, const Capabilities& caps) {
  const auto& weights = kWeights.at(family_of(tiling));
  return std::inner_product(weights.begin(), weights.end(),
                            cost_terms(problem, tiling, caps).begin(), 0.0);
}

Tiling default_tiling(const Problem& problem, const Capabilities& caps) {
  const std::vector<Tiling> all = candidates(problem, caps);
  if (all.empty()) unsupported("no tiling of the product {} fits this device", problem.describe());
  std::vector<double> times;
  for (const Tiling& tiling : all) times.push_back(estimate(problem, tiling, caps));
  return all[std::ranges::min_element(times) - times.begin()];
}

}  // namespace pumice::kernels
