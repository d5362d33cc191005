// The time of a tiling as a weighted sum of terms. The weights were fitted to an H100 with
// bench/fit_tilings.py, and serve the GPUs of its family.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/math.h"
#include "kernels/tiling.h"

namespace pumice::kernels {
namespace {

using MatmulKernel = Tiling::Kernel;

/// Those named thread_* are what one thread does in a row, and so are bound by latency. Most others
/// are what a multiprocessor does in all. Those named *_code are instructions to fetch.
struct Terms {
#define PUMICE_TERM(name, ...) double name = 0;
#include "kernels/cost_terms.inc"
#undef PUMICE_TERM
};

struct Term {
  std::string_view name;
  double Terms::* value;
  std::array<double, 7> weights;  ///< by family_of()
};

constexpr std::array kTerms = {
#define PUMICE_TERM(name, ...) Term{#name, &Terms::name, {__VA_ARGS__}},
#include "kernels/cost_terms.inc"
#undef PUMICE_TERM
};

Terms one_row_terms(const Problem& p, const Tiling& t, const Capabilities& caps) {
  const double groups = real(p.batch * ceil_div(std::max(p.m, p.n), t.n));
  const double rounds = t.rounds();
  const double round_steps = real(ceil_div(p.k, t.k));
  const double steps = rounds * round_steps;
  const double pack = real(t.k / t.slices);
  const double columns = t.part_n * (p.paired ? 2 : 1);
  const double threads = t.threads;
  // A guess that is too low would leave a few workgroups for a second wave.
  const double in_halves =
      32 + 8 * columns * t.stages + (rounds > 1 ? 8 : 0) + (p.quantized_bits > 4 ? 8 : 0);
  const double registers = t.halves ? in_halves : 24 + pack + (5 * t.stages + 1) * columns;
  const double shared = p.quantized_bits != 0 ? footprint_of(p, t, caps).shared_bytes : 1;
  const double resident =
      std::max(1.0, std::floor(std::min({65536 / (registers * threads), 2048 / threads,
                                         caps.shared_bytes / shared})));
  const double load = std::ceil(groups / caps.multiprocessors);
  const double waves = std::ceil(load / resident);
  const double all = load * threads / 1e3;  // thousands of threads on a multiprocessor
  const double multiplies = steps * columns * pack;
  const double decoded = p.quantized_bits != 0 && !t.halves ? multiplies : 0;
  const double prologue = t.stages_row ? real(p.k) : 0;
  const bool vectors = p.m == 1 ? p.vector_b : p.vector_a;
  // Too few threads per column take only a part of each cache line.
  const double scattered =
      vectors ? std::max(0.0, 8.0 / t.slices - 1) : std::min(t.slices, 32) / 4.0;
  return {
      .launch = 1,
      .waves = waves,
      .steps = waves * steps,
      .load_rounds = waves * rounds * std::ceil(round_steps / t.stages),
      .thread_flops = waves * multiplies / 1e2,
      .slices = waves * t.slices / 1e2,
      .loads = all * steps * columns,
      .threads = all,
      .accumulators = all * rounds * (columns + std::log2(std::min(t.slices, 32))),
      .register_pressure = std::max(0.0, registers - 65536 / threads),
      .load_code = columns * t.stages * (pack / 8),
      .operand_bytes = real(p.batch * p.n * p.k * (p.paired ? 2 : 1)) / caps.multiprocessors / 1e4,
      .partial_cache_lines = all * steps * columns * scattered,
      .flops_at_low_occupancy = all * multiplies / 1e2 / (all / waves),
      .barrier_threads = waves * threads / 1e3,
      .thread_decodes = waves * decoded / 1e2,
      .thread_prologue = waves * prologue / threads / 1e1,
      .decodes = all * decoded / 1e2,
      .staged_vector_reads = all * steps * pack / 1e2 * (t.stages_row ? 1 : 0),
      .vector_reads = all * steps * pack * pack / 1e3 * (t.stages_row ? 0 : 1),
      .prologue = load * prologue / 1e3,
      .workgroups = load,
      .half_flops = t.halves ? all * multiplies / 1e2 : 0,
      .prologue_latency = prologue / threads / 1e1};
}

Terms fragment_terms(const Problem& p, const Tiling& t, const Capabilities& caps) {
  const double groups = real(p.batch * t.splits * ceil_div(p.m, t.m) * ceil_div(p.n, t.n));
  const double steps = real(ceil_div(ceil_div(p.k, t.splits), t.k));
  const double threads = t.threads;
  const bool direct = t.buffers == 0;

  // One step of one workgroup, in 16-byte loads. Subgroups that share lines load them again.
  const double a_reads = t.m * t.k / 8.0 * t.n / t.part_n;
  const double a = direct ? a_reads : t.m * t.k / 8.0;
  const double b = t.n * t.k / 8.0 * t.m / t.part_m;
  const double scalar = (p.vector_a ? 0 : a) + (p.vector_b || p.across_b ? 0 : b);
  const double indexed = p.plain_a ? 0 : a;
  const double decoded = p.quantized_bits != 0 ? b : 0;
  const double area = t.m * t.n;

  // A multiprocessor has four quarters, each with tensor cores and 512 registers for each lane.
  const int registers = fragment_registers(p, t);
  const double own_subgroups = threads / kFragmentLanes;
  const Staging staging = fragment_staging(t, caps);
  const double resident = std::max(
      1.0, std::floor(std::min({real(4 * (512 / round_up(registers, 8))) / own_subgroups,
                                64 / own_subgroups, caps.shared_bytes / 16.0 / staging.packs})));
  const double load = std::ceil(groups / caps.multiprocessors);
  const double waves = std::ceil(load / resident);
  const double work = load * steps;
  const double chain = waves * steps;
  const double together = load / waves;
  const double subgroups = together * own_subgroups;
  const double uneven = std::ceil(subgroups / 4) / (subgroups / 4);
  const double flops = work * area * t.k / 1e6;
  const double most_registers = std::min(255.0, std::floor(64 / std::ceil(own_subgroups / 4)) * 8);
  const bool narrow = t.part_n % 32 != 0;
  const double own_results = t.part_m * t.part_n / real(kFragmentLanes);
  const double residual = p.residual ? 1 : 0;
  return {.launch = 1,
          .waves = waves,
          .steps = direct ? 0 : chain,
          .thread_loads = chain * (a + b) / threads / std::sqrt(subgroups),
          .thread_scalar_loads = chain * scalar / threads,
          .thread_indexed_loads = chain * indexed / threads,
          .thread_results = waves * area / threads,
          .slices = t.slices > 1 ? waves * own_results / 32 : 0,
          .loads = work * (a + b) / 1e3,
          .scalar_loads = work * scalar / 1e3,
          .indexed_loads = work * indexed / 1e3 / together,
          .flops = flops,
          .shared_reads = direct ? 0 : work * a_reads / 1e4,
          .accumulators = t.slices > 1 ? load * area * t.slices / 1e3 : 0,
          .unstaged_results = narrow ? load * area / 1e3 * (1 + 2 * residual) : 0,
          .register_pressure = flops * std::max(0.0, registers + 6 - most_registers) / 6,
          .split_k = t.splits > 1 ? 1.0 : 0.0,
          .split_results = real((t.splits > 1 ? t.splits : 0) * p.batch * p.m * p.n) /
                           caps.multiprocessors / 1e3,
          .operand_bytes = real(p.batch * (p.m + p.n) * p.k) / caps.multiprocessors / 1e4,
          .partial_cache_lines = t.stages == 3 ? work * (a + b) / 1e3 : 0,
          .quantized_loads = work * decoded / 1e3,
          .thread_quantized_loads = chain * decoded / threads,
          .single_buffer_steps = t.buffers == 1 ? chain : 0,
          .flops_at_low_occupancy = subgroups <= 4 ? flops * uneven : 0,
          .barrier_threads = direct ? 0 : chain * threads / 1e3,
          .exposed_latency = direct ? chain : 0,
          .store_rounds = waves * std::ceil(own_results / (narrow ? 4 : 8) / staging.merged_runs),
          .residual_rounds = residual * waves * area / threads,
          .residual_waves = residual * load * area / 1e3 / together,
          .workgroups = load,
          .distinct_loads = groups / caps.multiprocessors * steps * (t.m + t.n) * t.k / 8e3,
          .lone_flops = flops / together,
          .uneven_flops = flops * (uneven - 1),
          .direct_loads = direct ? work * a / 1e3 : 0,
          .loads_across = p.across_b ? work * b / 1e3 : 0};
}

Terms terms_of(const Problem& p, const Tiling& t, const Capabilities& caps) {
  if (t.kernel == MatmulKernel::Fragments) return fragment_terms(p, t, caps);
  if (t.kernel == MatmulKernel::Matvec && t.m == 1) return one_row_terms(p, t, caps);
  const bool matvec = t.kernel == MatmulKernel::Matvec;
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
  const double multiplies =
      area * t.k / (t.halves && !matvec ? 2e3 : 1e3) *
      (p.is_integer() && !matvec ? (t.kernel == MatmulKernel::Portable ? 4 : 8) / pack : 1);
  const double shared_reads = t.part_m > 0 ? multiplies / t.part_m + multiplies / t.part_n : 0;
  const double scalar =
      (p.vector_a || staging.across_a ? 0 : a) + (p.vector_b || staging.across_b ? 0 : b);
  const double indexed = (p.plain_a || !p.is_half() ? 0 : a) + (p.plain_b || !p.is_half() ? 0 : b);
  const double staged = a + b;

  // A multiprocessor gets `load` workgroups, and runs as many at once as its resources allow.
  // The H100 gives them all no more shared memory than one may have.
  const double waiting = staged * t.stages;
  const double registers =
      64 + (area * t.slices * (t.halves && !matvec ? 2 : 1) + 4 * waiting) / t.threads;
  const double resident =
      std::max(1.0, std::floor(std::min({65536 / (registers * t.threads), 2048.0 / t.threads,
                                         caps.shared_bytes / 16.0 / staging.packs})));
  const double load = std::ceil(groups / caps.multiprocessors);
  const double waves = std::ceil(load / resident);
  const double work = load * steps;    // for what is bound by throughput
  const double chain = waves * steps;  // for what is bound by latency
  const double threads = t.threads;
  // The loads of the first batch start with the kernel, if the accumulators are staged.
  const double store_batches =
      area / threads <= 16 && staging.acc ? 0 : std::ceil(area / threads / 16);
  const double results = real(p.batch * p.m * p.n) / caps.multiprocessors;
  return {
      .launch = 1,
      .waves = waves,
      .steps = chain,
      .load_rounds = waves * std::ceil(steps / t.stages),
      .thread_loads = chain * (a + b) / threads,
      .thread_flops = chain * multiplies / threads,
      .thread_scalar_loads = chain * scalar / threads,
      .thread_indexed_loads = chain * indexed / threads,
      .thread_results = waves * area / threads,
      .slices = waves * t.slices,
      .loads = work * (a + b) / 1e3,
      .staged_loads = work * staged / 1e3,
      .scalar_loads = work * scalar / 1e3,
      .indexed_loads = work * indexed / 1e3,
      .flops = work * multiplies / 1e3,
      .shared_reads = work * shared_reads / 1e3,
      .threads = load * threads / 1e3,
      .accumulators = load * area * t.slices / 1e3,
      .unstaged_results = load * area / 1e3 * (staging.acc ? 0 : 1),
      .register_pressure = work * std::max(0.0, registers - 160) / 100,
      .load_code = t.stages * (staged + 3 * scalar + indexed) / threads,
      .split_k = t.splits > 1 ? 1.0 : 0.0,
      .split_results = (t.splits > 1 ? t.splits : 0) * results / 1e3,
      .operand_bytes = real(p.batch * (p.m + p.n) * p.k) / caps.multiprocessors / 1e4,
      .spills = work * std::max(0.0, registers - 0.75 * 65536 / threads) / 100,
      .partial_cache_lines = t.k / pack < 8 ? work * (a + b) / 1e3 : 0,
      .quantized_loads = p.quantized_bits != 0 ? work * b / 1e3 : 0,
      .thread_quantized_loads = p.quantized_bits != 0 ? chain * b / threads : 0,
      .single_buffer_steps = t.buffers == 1 ? chain : 0,
      .single_buffer_loads = t.buffers == 1 ? work * staged / 1e3 / std::min(resident, load) : 0,
      .flops_at_low_occupancy =
          work * multiplies / 1e3 / std::min(resident, load) / (threads / 128),
      .flop_code = t.stages * multiplies / threads,
      .barrier_threads = chain * threads / 1e3,
      .exposed_latency = chain / t.stages,
      .short_loop_flops = has_long_loop(t, ceil_div(p.k, t.splits)) ? 0 : work * multiplies / 1e3,
      .store_rounds = waves * store_batches,
      .residual_rounds = p.residual ? waves * store_batches : 0,
      .residual_waves = p.residual ? waves : 0,
      .half_flops = t.halves && !matvec ? work * area * t.slices / 1e4 : 0};
}

std::optional<Tiling> quickest(const std::vector<Tiling>& all, const Problem& problem,
                               const Capabilities& caps) {
  if (all.empty()) return {};
  std::vector<double> times;
  for (const Tiling& tiling : all) times.push_back(estimate(problem, tiling, caps));
  return all[std::ranges::min_element(times) - times.begin()];
}

}  // namespace

int family_of(const Problem& problem, const Tiling& tiling) {
  constexpr int kOneRow = 4;
  constexpr int kSkinny = 6;
  if (tiling.kernel == MatmulKernel::Fragments && problem.is_skinny()) return kSkinny;
  if (tiling.kernel != MatmulKernel::Matvec || tiling.m > 1) return static_cast<int>(tiling.kernel);
  return kOneRow + (problem.quantized_bits != 0 ? 1 : 0);
}

double estimate(const Problem& problem, const Tiling& tiling, const Capabilities& caps) {
  if (!caps.fitted) return counted_time(problem, tiling, caps);
  const Terms terms = terms_of(problem, tiling, caps);
  const int family = family_of(problem, tiling);
  double total = 0;
  for (const Term& term : kTerms) total += term.weights.at(family) * terms.*term.value;
  return total;
}

std::string describe_terms(const Problem& problem, const Tiling& tiling, const Capabilities& caps) {
  const Terms terms = terms_of(problem, tiling, caps);
  std::string text;
  for (const Term& term : kTerms)
    if (terms.*term.value != 0) text += fmt::format("{}={:.5g} ", term.name, terms.*term.value);
  return text;
}

Tiling default_tiling(const Problem& problem, const Capabilities& caps) {
  const std::optional<Tiling> best = quickest(candidates(problem, caps), problem, caps);
  if (!best) unsupported("no tiling of the matmul {} fits this device", problem.describe());
  return *best;
}

std::optional<Tiling> tiling_within(int registers, const Problem& problem, int splits,
                                    const Capabilities& caps) {
  std::vector<Tiling> all = candidates(problem, caps);
  std::erase_if(all, [&](const Tiling& tiling) { return tiling.splits != splits; });
  if (all.empty()) return {};
  const auto pressure = [&](const Tiling& one) {
    return pressure_of(footprint_of(problem, one, caps), caps);
  };
  const int most = std::max(registers, pressure(std::ranges::min(all, {}, pressure)));
  std::erase_if(all, [&](const Tiling& tiling) { return pressure(tiling) > most; });
  return quickest(all, problem, caps);
}

}  // namespace pumice::kernels
