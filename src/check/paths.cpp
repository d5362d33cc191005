#include "check/paths.h"

#include <algorithm>

namespace pumice::check {
namespace {

using Caps = Capabilities;
constexpr DType kHalf = DType::Float16;

/// Collects the probes of one path.
struct Probes {
  Caps caps;
  bool thorough;
  int seed;
  /// Where compiling is slow, only matmuls of one whole tile and one step are quick enough.
  bool is_slow = caps.compiles_slowly && !thorough;
  std::vector<Probe> all = {};

  /// `make` is one of the functions of exercise.h.
  template <typename Make, typename... Arguments>
  void always(Make make, Arguments... arguments) {
    all.push_back({make(++seed, arguments...), caps});
  }
  template <typename Make, typename... Arguments>
  void if_thorough(Make make, Arguments... arguments) {
    if (thorough) always(make, arguments...);
  }

  void matmuls(DType dtype) {
    is_slow ? always(matmul, dtype, 32, 32, 16, false) : always(matmul, dtype, 35, 44, 72, false);
    if_thorough(matmul, dtype, 300, 260, 136, false);
    if_thorough(matmul, dtype, 72, 136, 1000, true);
  }
  void tiled_attention(DType dtype) {
    if_thorough(attention, dtype, 200, 330, 64, false);
    if_thorough(attention, dtype, 150, 150, 128, true);
    if_thorough(attention, dtype, 40, 70, 256, false);
  }
};

struct Row {
  std::string_view name;
  bool (*is_on)(const Caps&);
  void (*turn_off)(Caps&);
  void (*add_probes)(Probes&);
  std::array<std::string_view, 3> needs = {};
};

void drop_float16(Caps& caps) {
  caps.float16 = caps.rounds_halves = caps.half_dot = false;
  caps.drop_matrices();
}

void probe_subgroups(Probes& probes) {
  const Caps whole = probes.caps;
  for (const int size : whole.subgroup_sizes()) {
    probes.caps.subgroup = probes.caps.widest_subgroup = size;
    probes.always(row_sums, 5, 1000);
    probes.if_thorough(matmul, DType::Float32, 1, 100, 1000, false);
    probes.if_thorough(attention, kHalf, 4, 300, 128, false);
  }
}

constexpr std::string_view kSubgroups = "subgroups";
constexpr std::string_view kFloat16 = "float16 arithmetic";
constexpr std::string_view kMatrices = "cooperative matrices";

constexpr std::array kRows = {
    Row{kSubgroups, [](const Caps& c) { return c.subgroup != 0; },
        [](Caps& c) { c.drop_subgroups(); }, probe_subgroups},
    Row{"native int64", [](const Caps& c) { return c.int64; }, [](Caps& c) { c.int64 = false; },
        [](Probes& p) { p.always(int64_arithmetic); }},
    Row{"narrow stores", [](const Caps& c) { return c.narrow_stores; },
        [](Caps& c) { c.narrow_stores = false; }, [](Probes& p) { p.always(narrow_store); }},
    Row{"float atomics", [](const Caps& c) { return c.float_atomics; },
        [](Caps& c) { c.float_atomics = false; }, [](Probes& p) { p.always(index_add); }},
    Row{kFloat16, [](const Caps& c) { return c.float16; }, drop_float16,
        [](Probes& p) {
          p.always(int4_matmul, 1, 20, 64);
          p.if_thorough(int4_matmul, 3, 300, 1024);
        }},
    Row{"float16 rounding",
        [](const Caps& c) { return c.rounds_halves || c.packs_to_nearest; },
        [](Caps& c) { c.rounds_halves = c.packs_to_nearest = false; },
        [](Probes& p) { p.always(rounding); },
        {kFloat16}},
    Row{"float16 dot products",
        [](const Caps& c) { return c.half_dot; },
        [](Caps& c) { c.half_dot = false; },
        [](Probes& p) {
          p.matmuls(kHalf);
          p.if_thorough(matmul, kHalf, 1, 100, 1000, false);
          p.if_thorough(int4_matmul, 1, 300, 1024);
          p.tiled_attention(kHalf);
        },
        {kFloat16}},
    Row{"int8 dot products", [](const Caps& c) { return c.integer_dot != IntegerDot::None; },
        [](Caps& c) { c.integer_dot = IntegerDot::None; },
        [](Probes& p) { p.matmuls(DType::Int8); }},
    Row{kMatrices,
        [](const Caps& c) { return c.has_matrix(); },
        [](Caps& c) { c.drop_matrices(); },
        [](Probes& p) {
          p.matmuls(kHalf);
          if (!p.is_slow) p.always(attention, kHalf, 20, 30, 16, false);
          p.if_thorough(int4_matmul, 70, 100, 256);
          p.tiled_attention(kHalf);
        },
        {kSubgroups, kFloat16}},
    Row{"bfloat16 matrices",
        [](const Caps& c) { return c.bfloat16_matrix; },
        [](Caps& c) { c.bfloat16_matrix = false; },
        [](Probes& p) {
          p.matmuls(DType::BFloat16);
          p.tiled_attention(DType::BFloat16);
        },
        {kSubgroups, kFloat16, kMatrices}},
    Row{"int8 matrices",
        [](const Caps& c) { return c.integer_matrix.m != 0; },
        [](Caps& c) { c.integer_matrix = {}; },
        [](Probes& p) { p.matmuls(DType::Int8); },
        {kSubgroups, kFloat16, kMatrices}},
    Row{kFragments,
        [](const Caps& c) { return c.fragments; },
        [](Caps& c) { c.fragments = false; },
        [](Probes& p) {
          p.matmuls(kHalf);
          p.if_thorough(int4_matmul, 70, 100, 256);
          p.tiled_attention(kHalf);
        },
        {kSubgroups, kFloat16, kMatrices}},
};

}  // namespace

std::vector<Path> paths_of(const Capabilities& caps, bool thorough) {
  constexpr int kSeedsOfPath = 100;
  std::vector<Path> paths;
  for (const Row& row : kRows) {
    if (!row.is_on(caps)) continue;
    Probes probes{caps, thorough, kSeedsOfPath * count(paths)};
    probes.caps.emulates_fragments = false;
    probes.caps.compiles_slowly |= !thorough;
    for (const Row& other : kRows)
      if (&other != &row && std::ranges::count(row.needs, other.name) == 0)
        other.turn_off(probes.caps);
    row.add_probes(probes);
    paths.push_back({std::string(row.name), row.is_on, row.turn_off, std::move(probes.all)});
  }
  return paths;
}

std::vector<std::string_view> names_of_paths(const Capabilities& caps) {
  std::vector<std::string_view> names;
  for (const Row& row : kRows)
    if (row.is_on(caps)) names.push_back(row.name);
  return names;
}

Capabilities without(Capabilities caps, const std::function<bool(std::string_view name)>& is_off) {
  for (const Row& row : kRows)
    if (is_off(row.name)) row.turn_off(caps);
  return caps;
}

}  // namespace pumice::check
