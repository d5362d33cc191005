// The tilings of matmul_fragments.glsl.
#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "base/math.h"
#include "kernels/tiling.h"

namespace pumice::kernels {
namespace {

struct TileShape {
  int part_m;
  int part_n;
  int down;
  int across;
  int slices;
  int chunks;
  int stages;
  int buffers;
  int registers;
  bool only_quantized = false;

  Tiling tiling(int splits) const {
    return {.kernel = Tiling::Kernel::Fragments,
            .threads = down * across * slices * kFragmentLanes,
            .m = part_m * down,
            .n = part_n * across,
            .k = chunks * slices * kFragmentK,
            .part_m = part_m,
            .part_n = part_n,
            .slices = slices,
            .stages = stages,
            .splits = splits,
            .buffers = buffers};
  }
};

constexpr auto kShapes = std::to_array<TileShape>({
#include "kernels/fragment_shapes.inc"
});

/// For Problem::is_skinny(). Decoding leaves the tensor cores idle unless there are many subgroups.
constexpr auto kSkinnyShapes = std::to_array<TileShape>({
    {16, 16, 1, 1, 4, 2, 2, 0, 56},   {16, 16, 1, 1, 8, 2, 2, 0, 64},
    {16, 16, 1, 1, 16, 2, 2, 0, 64},  {16, 16, 1, 8, 2, 4, 2, 2, 64},
    {16, 32, 1, 1, 4, 2, 2, 0, 80},   {16, 32, 1, 1, 8, 2, 2, 0, 96},
    {16, 32, 1, 1, 16, 2, 2, 0, 108}, {16, 32, 1, 4, 2, 4, 2, 2, 96},
    {32, 16, 1, 2, 8, 2, 2, 0, 126},  {32, 16, 1, 4, 4, 4, 2, 1, 104},
    {32, 16, 1, 8, 2, 4, 2, 2, 96},   {32, 32, 1, 1, 4, 2, 2, 0, 160},
    {32, 32, 1, 1, 8, 2, 2, 0, 164},  {32, 32, 1, 8, 1, 4, 2, 2, 122},
    {32, 48, 1, 1, 8, 2, 2, 0, 195},  {64, 16, 1, 4, 2, 4, 2, 1, 164},
    {64, 16, 1, 6, 2, 4, 2, 1, 140},  {64, 16, 1, 8, 2, 4, 2, 1, 120},
    {64, 16, 1, 16, 1, 4, 2, 2, 107}, {64, 32, 1, 4, 1, 4, 2, 1, 183},
});

std::span<const TileShape> shapes_for(const Problem& problem) {
  return problem.is_skinny() ? std::span<const TileShape>(kSkinnyShapes) : kShapes;
}

bool is_compact(const Tiling& tiling) {
  return tiling.threads <= 128 && tiling.part_m * tiling.part_n <= 1024 &&
         tiling.k <= 2 * kFragmentK * tiling.slices;
}

}  // namespace

int fragment_registers(const Problem& problem, const Tiling& tiling) {
  const auto shape = std::ranges::find(
      shapes_for(problem), tiling, [&](const TileShape& one) { return one.tiling(tiling.splits); });
  // Elements of B that are wider, or are loaded one by one, wait in a register each.
  const bool packed = problem.plain_b || problem.across_b || problem.quantized_bits != 0;
  return shape->registers + (packed ? 0 : tiling.stages * tiling.part_n / 2);
}

int span_of(const Problem& problem, const Tiling& tiling) {
  if (problem.quantized_bits == 0) return 1;
  const int chunks = tiling.buffers == 0 ? tiling.stages : tiling.k / kFragmentK / tiling.slices;
  return std::gcd(chunks, problem.quantized_bits == 8 ? 2 : 4);
}

Staging fragment_staging(const Tiling& tiling, const Capabilities& caps) {
  constexpr int kMostHeld = 8;
  const int run = tiling.part_n % 32 == 0 ? 8 : 4;
  const int runs = tiling.part_m * tiling.part_n / kFragmentLanes / run;
  const int buffer = tiling.m * tiling.k / 8;
  const int for_each_run = tiling.slices > 1 ? tiling.threads * run / 4 : 0;
  int merged = std::min(runs, kMostHeld * tiling.slices);
  while (merged > tiling.slices && 16 * merged * for_each_run > caps.shared_bytes)
    merged = (merged - 1) / tiling.slices * tiling.slices;
  return {.packs = std::max({buffer * tiling.buffers, merged * for_each_run, 1}),
          .buffer_packs = buffer,
          .merged_runs = merged};
}

void add_fragment_tilings(const Problem& problem, const Capabilities& caps, int splits,
                          std::vector<Tiling>& found) {
  for (const TileShape& shape : shapes_for(problem)) {
    if (shape.only_quantized && problem.quantized_bits == 0) continue;
    const Tiling tiling = shape.tiling(splits);
    const int64_t groups =
        problem.batch * splits * ceil_div(problem.m, tiling.m) * ceil_div(problem.n, tiling.n);
    const int registers = std::min(255, 65536 / static_cast<int>(round_up(tiling.threads, 128)));
    const int emulation = caps.emulates_fragments ? 2 * tiling.threads : 0;
    // Sharing K is for problems that would not fill the GPU otherwise.
    const bool shares = splits > 1 || (tiling.slices > 1 && !problem.is_skinny());
    if (shares && groups > 4LL * caps.multiprocessors) continue;
    if (problem.is_skinny() && (tiling.m >= 2 * std::max<int64_t>(problem.m, 16) ||
                                (splits > 1 && 2 * problem.k < int64_t{splits} * tiling.k)))
      continue;
    if (tiling.threads <= caps.invocations && (!caps.compiles_slowly || is_compact(tiling)) &&
        fragment_registers(problem, tiling) <= registers &&
        16 * (fragment_staging(tiling, caps).packs + emulation) <= caps.shared_bytes)
      found.push_back(tiling);
  }
}

}  // namespace pumice::kernels
