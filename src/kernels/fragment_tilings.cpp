// The tilings of matmul_fragments.glsl. Their sides are not only powers of two, so that some tile
// fills the last wave of workgroups whatever the problem.
#include <algorithm>
#include <array>

#include "base/math.h"
#include "kernels/tiling.h"

namespace pumice::kernels {
namespace {

constexpr int kSide = 16;  // of a matrix

/// How many subgroups lie down and across the tile, and how many such sets share K.
struct Grid {
  int down;
  int across;
  int slices;

  int subgroups() const { return down * across * slices; }
};

constexpr auto kGrids = std::to_array<Grid>({{1, 4, 1},
                                             {1, 8, 1},
                                             {2, 2, 1},
                                             {2, 4, 1},
                                             {4, 1, 1},
                                             {4, 2, 1},
                                             {1, 6, 1},
                                             {1, 2, 2},
                                             {1, 4, 2},
                                             {2, 1, 2},
                                             {2, 2, 2},
                                             {1, 1, 4},
                                             {1, 2, 4},
                                             {2, 1, 4},
                                             {1, 4, 4},
                                             {2, 2, 4},
                                             {1, 1, 8},
                                             {1, 2, 8},
                                             {1, 1, 16}});

/// The chunks that a subgroup multiplies in a step, those under way, and the copies of A.
struct Loop {
  int chunks;
  int stages;
  int buffers;
};

constexpr auto kLoops = std::to_array<Loop>({{1, 1, 1},
                                             {2, 1, 1},
                                             {2, 2, 1},
                                             {2, 2, 2},
                                             {4, 2, 1},
                                             {4, 4, 1},
                                             {4, 4, 2},
                                             {8, 4, 1},
                                             {1, 1, 0},
                                             {2, 2, 0},
                                             {3, 3, 0},
                                             {4, 4, 0},
                                             {6, 6, 0}});

void add_loops(const Problem& problem, const Capabilities& caps, Tiling tiling,
               std::vector<Tiling>& found) {
  constexpr int kForAddresses = 52;
  const int registers = std::min(255, 65536 / static_cast<int>(round_up(tiling.threads, 128)));
  const int64_t chunks = ceil_div(ceil_div(problem.k, tiling.splits), kFragmentK);
  const int64_t own = ceil_div(chunks, tiling.slices);
  const int emulation = caps.emulates_fragments ? 2 * tiling.threads : 0;
  for (const Loop& loop : kLoops) {
    if (4 * round_up(own, loop.chunks) > 5 * own && loop.chunks > 1) continue;
    if (loop.buffers > 1 && loop.chunks >= own) continue;
    // Without shared memory each subgroup loads its own A.
    if (loop.buffers == 0 && (tiling.part_m > 4 * kSide || tiling.n > 4 * tiling.part_n)) continue;
    if (caps.compiles_slowly && loop.chunks > 2) continue;
    tiling.k = loop.chunks * tiling.slices * kFragmentK;
    tiling.stages = loop.stages;
    tiling.buffers = loop.buffers;
    if (fragment_registers(problem, tiling) + kForAddresses <= registers &&
        16 * (staging_of(problem, tiling, caps).packs + emulation) <= caps.shared_bytes)
      found.push_back(tiling);
  }
}

/// Whether a smaller part would cover `size` with as many tiles.
bool is_loose(int64_t size, int part, int parts) {
  return part > kSide &&
         ceil_div(size, int64_t{part} * parts) == ceil_div(size, int64_t{part - kSide} * parts);
}

}  // namespace

int fragment_registers(const Problem& problem, const Tiling& tiling) {
  const int staged_a = 8 * static_cast<int>(ceil_div(tiling.m * tiling.k / 16, tiling.threads));
  // Elements that are loaded one by one wait in a register each.
  const int widened = problem.vector_b || problem.across_b ? 1 : 2;
  return tiling.part_m * tiling.part_n / kFragmentLanes +
         tiling.stages * tiling.part_n / 2 * widened +
         (tiling.buffers == 0 ? tiling.stages * tiling.part_m / 2 : staged_a);
}

void add_fragment_tilings(const Problem& problem, const Capabilities& caps, int splits,
                          std::vector<Tiling>& found) {
  const int64_t chunks = ceil_div(ceil_div(problem.k, splits), kFragmentK);
  const int most_m = caps.compiles_slowly ? 2 * kSide : 9 * kSide;
  const int most_n = caps.compiles_slowly ? 2 * kSide : 5 * kSide;
  for (const Grid& grid : kGrids) {
    const int threads = grid.subgroups() * kFragmentLanes;
    if (threads > (caps.compiles_slowly ? 128 : caps.invocations) || grid.slices > chunks) continue;
    for (int part_m = kSide; part_m <= most_m; part_m += kSide) {
      if (is_loose(problem.m, part_m, grid.down)) continue;
      for (int part_n = kSide; part_n <= most_n; part_n += kSide) {
        if (is_loose(problem.n, part_n, grid.across) && part_n != 2 * kSide) continue;
        const int m = part_m * grid.down;
        const int n = part_n * grid.across;
        const int64_t groups =
            problem.batch * splits * ceil_div(problem.m, m) * ceil_div(problem.n, n);
        // Sharing K is for problems that would not fill the GPU otherwise.
        if (splits > 1 && groups > 2LL * caps.multiprocessors) continue;
        if (grid.slices > 1 && groups > 4LL * caps.multiprocessors) continue;
        add_loops(
            problem, caps,
            {Tiling::Kernel::Fragments, threads, m, n, 0, part_m, part_n, grid.slices, 1, splits},
            found);
      }
    }
  }
}

}  // namespace pumice::kernels
