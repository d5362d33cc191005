// A Plan is all that the runtime needs in order to record commands. It is plain data, made
// without a GPU.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "codegen/dispatch.h"
#include "ir/graph.h"
#include "kernels/attention_tiles.h"
#include "kernels/tiling.h"

namespace pumice::plan {

using codegen::Binding;

/// A dispatch, or else an upload of `upload` to the place of the dispatch's only binding.
struct Step {
  codegen::Dispatch dispatch;
  std::optional<Bytes> upload;
  bool barrier = false;  ///< whether it must wait for the steps before it
  std::string origin;
  /// For a matmul, and for the step that adds up its splits.
  std::optional<kernels::Problem> problem;
  /// Neighbours with the same `loop` are the body of a recurrence, and run `rounds` times over.
  int loop = -1;
  ir::Index rounds = 1;
  /// In a loop, or as a part of a whole, it touches little of a large binding: about this at most.
  int64_t most_bytes = 0;
  /// Of a matmul or of attention.
  std::variant<std::monostate, kernels::Tiling, kernels::AttentionTile> tile;
  ShaderStats stats;  ///< once it has a pipeline
};

/// The bytes of all that a step reads and writes.
double traffic(const Step& step);
/// Its time at the largest sizes, in the unit of Capabilities::flops_per_submission.
double work_of(const Step& step);
/// Dispatch::work for a kernel that does not count its own. With `by_rows`, a reduction is done
/// once for all the elements that share it.
double work_of(const ir::Value& value, bool by_rows, std::span<const ir::Range> symbols);

/// The memory that a plan is given, and does not lay out itself.
struct GivenMemory {
  std::vector<Region> regions;  ///< those of Resident values among them
  /// Of the graph's first inputs and outputs.
  std::vector<Place> inputs = {};
  std::vector<Place> outputs = {};
  /// If it is not set, a plan that needs the status word has it in its arena.
  std::optional<Place> status = {};

  /// The whole of a further region.
  Place add(const Region& region);
};

struct Plan {
  /// The given regions, then the plan's own, and last those of the direct ports: inputs and
  /// outputs that each call gives memory to, which is the caller's own if that can be.
  std::vector<Region> regions;
  int shared_regions = 0;  ///< the number of the given ones
  int direct_ports = 0;
  std::vector<ir::Index> port_bytes;  ///< what each direct port takes in a call
  std::vector<Step> steps;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  /// The status word, if any step can fail.
  std::optional<Place> status;
  /// By number: those of the graph's checks, and then for each step, that of its overflow.
  std::vector<std::string> errors;
  int64_t arena_bytes = 0;
  int64_t peak_live_bytes = 0;

  bool is_port(int region) const { return region >= count(regions) - direct_ports; }
};

using ChooseTiling = std::function<kernels::Tiling(const kernels::Problem&, const Capabilities&)>;

/// What a driver makes of shaders.
using AskDriver = std::function<std::vector<ShaderStats>(std::span<const ShaderSource* const>)>;

/// Which tensors get memory in each call, and have no place in the arena.
enum class DirectPorts : std::uint8_t {
  None,
  Large,        ///< the inputs and outputs that cost more to copy than their steps do to record
  All,          ///< all inputs and outputs that kernels have bindings for
  Temporaries,  ///< large ones, so that they take their own size and not the largest of the class
};

struct Settings {
  Capabilities caps;
  ChooseTiling choose = kernels::default_tiling;
  kernels::ChooseAttentionTile choose_attention = kernels::choose_tile;
  AskDriver ask = {};    ///< if it is set, shaders that spill or lack waves give way to leaner ones
  bool tuned = false;    ///< `choose` has timed its tilings, so they stay whatever the driver says
  bool generic = false;  ///< as in codegen::Target
  bool tabled = false;   ///< likewise
  DirectPorts direct_ports = DirectPorts::None;
  bool runs_once = false;  ///< so that little memory counts for more than speed
};

/// The plan for calls whose symbols lie within `symbols`.
Plan make_plan(ir::Graph graph, const GivenMemory& given, std::span<const ir::Range> symbols,
               const Settings& settings);

/// The memory that a value needs. Throws if the device has none such.
Region region_of(const ir::Value& value, std::span<const ir::Range> symbols,
                 const Capabilities& caps);
/// What the offsets of tensors within a buffer are multiples of.
int64_t alignment_of(const Capabilities& caps);
/// Whether even small kernels may have to share one binding among tensors.
bool has_few_bindings(const Capabilities& caps);
/// The most bytes of a buffer that has several tensors.
int64_t region_limit(const Capabilities& caps);

/// Another dispatch for a step, within an allowance. Nothing if there is none.
using Regenerate = std::function<std::optional<Step>(int step, const codegen::Allowance&)>;

/// Whether a shader neither spills nor lacks waves.
bool suits_driver(const Step& step, const ShaderStats& stats, const Capabilities& caps);

/// Replaces each step whose shader spills or lacks waves with the first leaner one that does not,
/// or else with the one that comes nearest.
void fit_to_driver(std::span<Step> steps, const Settings& settings, const Regenerate& regenerate);

/// Sets Step::barrier wherever a step touches bytes that conflict with those of the steps since
/// the last barrier.
void place_barriers(std::span<Step> steps);

/// The values that own the memory of direct ports. `work` is the order of the steps.
std::vector<ir::ValueId> choose_direct_ports(const ir::Graph& graph,
                                             std::span<const ir::ValueId> work,
                                             std::span<const ir::Range> symbols,
                                             const Settings& settings);

/// The label of its dispatch, and how often that runs.
std::string label_of(const Step& step);
std::string to_string(const Plan& plan);
/// A line of numbers for each matmul and attention, which tests/vendors/run_tiles.cpp reads.
std::string list_tiles(const Plan& plan, const Capabilities& caps);

/// Memory that is needed from the stage `first` to the stage `last`, both included.
struct Lifetime {
  Region need;
  int first = 0;
  int last = 0;
};

/// Gives each lifetime a place that no lifetime at the same stage shares, in regions that are
/// added to `regions`. Buffers hold up to `region_bytes`, with offsets aligned to `alignment`.
std::vector<Place> pack_lifetimes(std::span<const Lifetime> lifetimes, int64_t alignment,
                                  int64_t region_bytes, std::vector<Region>& regions);

/// The most bytes that are needed at any one stage.
int64_t peak_bytes(std::span<const Lifetime> lifetimes);

}  // namespace pumice::plan
