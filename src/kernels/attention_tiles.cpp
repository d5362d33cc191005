#include "kernels/attention_tiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "base/math.h"
#include "ir/primitives.h"

namespace pumice::kernels {
namespace {

using AttentionKernel = AttentionTile::Kernel;

int power_of_two_above(int64_t size, int most) {
  return static_cast<int>(std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(size), most));
}
int power_of_two_below(int size) { return static_cast<int>(std::bit_floor<unsigned>(size)); }

class Chooser {
 public:
  Chooser(const AttentionProblem& problem, int registers, const Capabilities& caps)
      : problem_(problem),
        registers_(registers),
        caps_(caps),
        room_(caps.shared_bytes - problem.reserved_bytes) {}

  std::optional<AttentionTile> run() {
    for (const int subgroup : caps_.subgroup_sizes()) try_decode(subgroup);
    if (!best_) try_matrices();
    if (best_ && excess_ == 0 && (caps_.fitted || best_->kernel == AttentionKernel::Decode))
      return best_;
    for (const int subgroup : caps_.subgroup_sizes()) {
      // An emulated dot product is there to be tested.
      if (caps_.emulates_half_dot && problem_.dtype == DType::Float16) try_quads(subgroup);
      if (best_ && caps_.emulates_half_dot) break;
      try_portable(subgroup);
      if (!caps_.fitted) try_quads(subgroup);
    }
    return best_;
  }

 private:
  void try_decode(int subgroup) {
    constexpr int kMostRows = 8;
    constexpr int kMostPacks = 4;  // that a thread has of keys at once
    if (subgroup == 0 || problem_.rows > kMostRows) return;
    const int pack = kPackBytes / static_cast<int>(item_size(problem_.dtype));
    const int packs = padded(std::max(problem_.head, problem_.width), pack) / pack;
    const int lanes = power_of_two_above(packs, subgroup);
    const int own = padded(packs, lanes) / lanes;
    if (own > kMostPacks) return;
    // Threads that have several rows each leave room for more keys to be on their way.
    const bool streams = problem_.streams || 2 * problem_.batch >= caps_.multiprocessors;
    // Where workgroups abound, smaller ones have less to join in the end.
    const int subgroups = problem_.batch > 2LL * caps_.multiprocessors ? 4 : (streams ? 8 : 16);
    for (int most_rows = streams ? kMostPacks / own : 1; most_rows > 0; most_rows /= 2) {
      const auto sets = static_cast<int>(ceil_div(problem_.rows, most_rows));
      const auto own_rows = static_cast<int>(ceil_div(problem_.rows, sets));
      const int most = caps_.compiles_slowly ? 128 : std::min(caps_.most_threads(subgroup), 512);
      const int widest = std::min(power_of_two_below(most / sets), subgroups * subgroup);
      for (int row_threads = widest; row_threads >= subgroup; row_threads /= 2) {
        for (int turns = own > 2 ? 1 : 2; turns > 0; turns /= 2) {
          const AttentionTile tile{.kernel = AttentionKernel::Decode,
                                   .threads = sets * row_threads,
                                   .rows = sets * own_rows,
                                   .keys = row_threads / lanes * turns,
                                   .head = padded(problem_.head, pack),
                                   .width = padded(problem_.width, pack),
                                   .dtype = problem_.dtype,
                                   .row_threads = row_threads,
                                   .lanes = lanes,
                                   .blocks = own_rows,
                                   .subgroup = subgroup};
          if (footprint_of(tile, caps_).shared_bytes <= caps_.shared_bytes)
            consider(tile, 1.0 / (tile.keys * own_rows + turns));
        }
      }
    }
  }

  void try_matrices() {
    const MatrixShape& unit = caps_.matrix;
    if (!caps_.has_matrix_for(problem_.dtype) || unit.n % 8 != 0 || unit.k % unit.n != 0 ||
        unit.m * unit.n < 2 * caps_.subgroup)
      return;
    // A subgroup keeps its part of the queries and of the results in registers.
    const int most_own = caps_.compiles_slowly ? 32 : (caps_.registers > 128 ? 160 : 128);
    constexpr int kMostParts = 4;
    if (std::max(problem_.head, problem_.width) > kMostParts * most_own) return;
    const int least_parts =
        power_of_two_above(ceil_div(std::max(problem_.head, problem_.width), most_own), kMostParts);
    for (int parts = least_parts; parts <= (caps_.fitted ? least_parts : 2 * kMostParts);
         parts *= 2)
      try_matrices(parts);
  }

  void try_matrices(int parts) {
    const MatrixShape& unit = caps_.matrix;
    AttentionTile tile{.kernel = AttentionKernel::Matrices,
                       .head = padded(problem_.head, unit.k * parts),
                       .width = padded(problem_.width, unit.n * parts),
                       .dtype = problem_.dtype,
                       .parts = parts,
                       .subgroup = caps_.subgroup};
    const bool wide = (tile.head + tile.width) / parts > 160;
    const bool roomy = caps_.fragments && !wide && parts == 1;
    for (tile.blocks = 1; tile.blocks <= (roomy ? 2 : 1); ++tile.blocks) {
      const int fitted_most = caps_.compiles_slowly ? 4 : (wide || tile.blocks > 1 ? 8 : 12);
      const int most = caps_.fitted ? fitted_most : 16;
      for (int down = tile.blocks > 1 ? 4 : 1; down * parts <= most; ++down) {
        tile.rows = down * tile.blocks * unit.m;
        for (tile.keys = unit.k; tile.keys <= 8 * unit.k; tile.keys *= 2) {
          const int most_keys = unit.k * (caps_.compiles_slowly ? 1 : 4);
          if (fit_matrices(tile, most) && tile.keys <= most_keys * tile.slices &&
              (tile.blocks == 1 || tile.slices == 1))
            consider(tile, time_on_matrices(tile));
        }
      }
    }
  }

  /// Sets the padded sizes, for packs of that dtype.
  AttentionTile chunked(AttentionKernel kernel, DType dtype, int subgroup) const {
    const int pack = kPackBytes / static_cast<int>(item_size(dtype));
    const int packs = padded(problem_.head, pack) / pack;
    const int chunk =
        std::ranges::min(std::array{4, 5, 3, 2}, {}, [&](int one) { return padded(packs, one); });
    return {.kernel = kernel,
            .head = pack * padded(packs, chunk),
            .width = padded(problem_.width, pack),
            .dtype = dtype,
            .head_chunk = chunk,
            .subgroup = subgroup};
  }

  void try_portable(int subgroup) {
    AttentionTile tile = chunked(AttentionKernel::Portable, DType::Float32, subgroup);
    const int quads = tile.width / 4;
    tile.row_threads = quads > 32 ? 32 : (quads > 8 ? 16 : 8);
    const int own_keys = caps_.compiles_slowly || !caps_.fitted ? 2 : 4;
    tile.keys =
        std::max(power_of_two_above(problem_.keys, tile.row_threads * own_keys), tile.row_threads);
    const int for_each_row =
        tile.keys / tile.row_threads + 4 * padded(quads, tile.row_threads) / tile.row_threads + 8;
    // A few queries get a workgroup that has room for no more.
    const int least = power_of_two_above(problem_.rows * tile.row_threads, 128);
    for (tile.threads = std::max({least, 32, subgroup});
         tile.threads <= std::min(caps_.most_threads(subgroup), 256); tile.threads *= 2) {
      for (int own = 1; own <= (own_keys == 2 ? 2 : 9); ++own) {
        constexpr int kForLoads = 64;
        if (own > 1 && own * for_each_row + kForLoads > caps_.registers) break;
        tile.rows = own * tile.threads / tile.row_threads;
        if (fit_portable(tile)) consider(tile, time_of_portable(tile, own));
      }
    }
  }

  void try_quads(int subgroup) {
    const bool halves = caps_.half_dot && problem_.dtype == DType::Float16;
    AttentionTile tile =
        chunked(AttentionKernel::Quads, halves ? DType::Float16 : DType::Float32, subgroup);
    const int largest = caps_.compiles_slowly ? 4 : 8;
    for (tile.threads = 128; tile.threads <= 512; tile.threads *= 2) {
      for (tile.row_threads = 8; tile.row_threads <= 128; tile.row_threads *= 2) {
        for (int own_rows = 4; own_rows <= largest; own_rows *= 2) {
          tile.rows = own_rows * tile.threads / tile.row_threads;
          for (int own_keys = 4; own_keys <= largest; own_keys *= 2) {
            tile.keys = own_keys * tile.row_threads;
            if (tile.keys <= ir::kBlockKeys * ir::kWordBlocks && tile.rows < 4 * problem_.rows)
              try_chunks(tile);
          }
        }
      }
    }
  }

  void try_chunks(AttentionTile tile) {
    const int per_word = 4 / static_cast<int>(item_size(tile.dtype));
    if (tile.head_chunk == 4 && tile.keys > 256) tile.head_chunk = 2;
    for (tile.chunk = 4; tile.chunk <= std::min(tile.keys, 32 * per_word); tile.chunk *= 2) {
      tile.shared_packs = std::max(tile.head_chunk * (tile.rows + tile.keys + 1),
                                   tile.chunk / per_word * ((tile.rows + tile.width) / 4 + 1));
      if (footprint_of(tile, caps_).shared_bytes > room_) continue;
      for (const int unrolled : {16, 4, 2}) {
        tile.unrolled = unrolled;
        if (tile.threads <= caps_.most_threads(tile.subgroup)) consider(tile, HUGE_VAL);
      }
    }
  }

  int64_t groups(const AttentionTile& tile) const {
    return problem_.batch * ceil_div(problem_.rows, tile.rows);
  }

  /// A tile that fits beats any that does not. `fitted_cost` counts on the devices that it is for.
  void consider(const AttentionTile& tile, double fitted_cost) {
    Footprint footprint = footprint_of(tile, caps_);
    footprint.shared_bytes += tile.kernel == AttentionKernel::Decode ? 0 : problem_.reserved_bytes;
    const bool trusted = caps_.fitted && registers_ == caps_.registers;
    const int excess =
        trusted || fits(footprint, registers_, caps_) ? 0 : pressure_of(footprint, caps_);
    const double cost = caps_.fitted ? fitted_cost : counted_time(problem_, tile, caps_);
    if (best_ && std::pair(excess, cost) >= std::pair(excess_, least_)) return;
    best_ = tile;
    excess_ = excess;
    least_ = cost;
  }

  /// Each thread reads all its keys and values from shared memory, however few rows it has.
  double time_of_portable(const AttentionTile& tile, int own_rows) const {
    const int64_t load = ceil_div(groups(tile), caps_.multiprocessors);
    const int64_t resident = std::min<int64_t>(load, room_ / (kPackBytes * tile.shared_packs));
    const double idle = resident * tile.threads < 256 ? 1.4 : 1;
    return static_cast<double>(load) * (tile.threads * (own_rows + 3) * idle + 128) *
           (tile.buffers > 1 ? 1 : 1.05);
  }

  /// In the time that a multiprocessor takes for one product of a query and a key.
  double time_on_matrices(const AttentionTile& tile) const {
    // Taller tiles share the loads of the keys, and longer steps their barriers.
    constexpr double kRowsWorthOfLoads = 40;
    constexpr double kKeysWorthOfStep = 8;
    constexpr double kKeysWorthOfStart = 64;
    // A multiprocessor runs four subgroups at once, and needs twice as many to keep busy.
    const int64_t load = ceil_div(groups(tile), caps_.multiprocessors);
    const double subgroups = static_cast<double>(load) * tile.threads / caps_.subgroup;
    const double idle = (subgroups + std::max(4 * std::ceil(subgroups / 4), 8.0)) / 2 / subgroups;
    const double keys = static_cast<double>(ceil_div(problem_.keys, tile.keys)) *
                        (tile.keys + kKeysWorthOfStep * std::min(tile.slices, 2));
    // Two blocks of rows share what they read of the keys, but take longer to get going.
    const double steps =
        tile.blocks > 1 ? 0.85 * keys + 3 * kKeysWorthOfStart : keys + kKeysWorthOfStart;
    return static_cast<double>(load) * (tile.rows * idle + kRowsWorthOfLoads) * steps;
  }

  /// Sets the slices and the use of shared memory, and returns whether the device has the room.
  bool fit_matrices(AttentionTile& tile, int most_subgroups) const {
    const MatrixShape& unit = caps_.matrix;
    const int down = tile.rows / tile.blocks / unit.m;
    // Joining slices is worth it only if they fill the GPU or have much to do.
    const bool fills = groups(tile) > caps_.multiprocessors && !caps_.compiles_slowly;
    tile.slices = tile.parts > 1 ? 1
                                 : std::clamp(tile.keys / unit.k / (fills ? 4 : 1), 1,
                                              power_of_two_below(most_subgroups / down));
    const int subgroups = down * tile.slices * tile.parts;
    tile.threads = subgroups * caps_.subgroup;
    const int scratch = (caps_.fragments ? 0 : unit.m * (4 * unit.n + 2 * unit.k)) +
                        (tile.parts > 1 ? 4 * unit.m * tile.keys : 0);
    const int packs = (room_ - subgroups * scratch) / kPackBytes;
    const int pitch = tile.head / 8 + 1;
    const int buffer = tile.keys * (pitch + tile.width / 8 + 1);
    // A second buffer takes the room of a second workgroup, so it is for those that fill the
    // registers.
    tile.buffers = subgroups >= 8 && problem_.keys > tile.keys && 2 * buffer <= packs ? 2 : 1;
    const int needed = std::max(tile.rows * pitch, tile.buffers * buffer);
    const int own = tile.width / tile.parts;
    const auto results = [&] {
      return tile.slices * tile.parts * tile.rows * (tile.chunk / 4 + 1);
    };
    tile.chunk = own;
    while (tile.chunk > unit.n && (results() > (fills ? needed : packs) || own % tile.chunk != 0))
      tile.chunk -= unit.n;
    tile.shared_packs = std::max(needed, results());
    return tile.shared_packs <= packs && tile.threads <= caps_.most_threads(tile.subgroup);
  }

  bool fit_portable(AttentionTile& tile) const {
    const int exchanges = tile.subgroup >= tile.row_threads ? 2 : 2 * tile.threads;
    const int packs = room_ / kPackBytes - exchanges;
    for (tile.buffers = caps_.fitted ? 2 : 1; tile.buffers > 0; --tile.buffers) {
      for (tile.chunk = std::min(tile.keys, caps_.fitted ? 16 : 8);
           tile.chunk >= (tile.buffers > 1 ? 8 : 4); tile.chunk /= 2) {
        tile.shared_packs =
            tile.buffers * std::max((tile.rows + tile.keys) * (tile.head_chunk | 1),
                                    tile.rows * (tile.chunk / 4 | 1) + tile.chunk * tile.width / 4);
        if (tile.shared_packs <= packs) return true;
      }
    }
    return false;
  }

  const AttentionProblem& problem_;
  int registers_;
  const Capabilities& caps_;
  int room_;
  std::optional<AttentionTile> best_;
  int excess_ = 0;  ///< the pressure of `best_`, if that does not fit
  double least_ = 0;
};

}  // namespace

std::string_view AttentionTile::name() const {
  constexpr std::array kNames = {"decode", "matrices", "portable", "quads"};
  return kNames.at(static_cast<std::size_t>(kernel));
}

AttentionTile choose_tile(const AttentionProblem& problem, int registers,
                          const Capabilities& caps) {
  const std::optional<AttentionTile> tile = Chooser(problem, registers, caps).run();
  if (!tile) unsupported("heads of {} do not fit this device's shared memory", problem.head);
  return *tile;
}

}  // namespace pumice::kernels
