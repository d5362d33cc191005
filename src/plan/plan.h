// A Plan is all that the runtime needs in order to record commands. It is plain data, made
// without a GPU.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codegen/dispatch.h"
#include "ir/graph.h"
#include "kernels/tiling.h"

namespace pumice::plan {

using codegen::Binding;
using codegen::Place;

/// A dispatch, or else an upload of `upload` to the place of the dispatch's only binding.
struct Step {
  codegen::Dispatch dispatch;
  std::optional<Bytes> upload;
  bool barrier = false;  ///< whether it must wait for the steps before it
  std::string origin;
  /// For a product, and for the step that adds up its splits.
  std::optional<kernels::Problem> problem;
};

/// Where the values that outlive a call are. All plans of a program share these.
struct Weights {
  std::vector<Region> regions;
  std::vector<Place> places;  ///< by value; region -1 for all other values
  /// If it is not set, a plan that needs the status word has it in its arena.
  std::optional<Place> status;

  /// Gives a value, or with -1 the status word, a region of its own.
  void add(ir::ValueId id, const Region& region);
};

struct Plan {
  /// The weights' regions, then the plan's own, and last those of the direct ports: inputs and
  /// outputs that each call gives memory to, which is the caller's own if that can be.
  std::vector<Region> regions;
  int shared_regions = 0;  ///< the number of the weights'
  int direct_ports = 0;
  std::vector<Step> steps;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  /// The status word, if any step can fail.
  std::optional<Place> status;
  /// By number: those of the graph's checks, and then one for each step that may overflow.
  std::vector<std::string> errors;
  int64_t arena_bytes = 0;
  int64_t peak_live_bytes = 0;

  bool is_port(int region) const { return region >= count(regions) - direct_ports; }
};

using ChooseTiling = std::function<kernels::Tiling(const kernels::Problem&, const Capabilities&)>;

struct Settings {
  Capabilities caps;
  ChooseTiling choose = kernels::default_tiling;
  bool generic = false;  ///< as in codegen::Target
  bool direct_ports = false;
};

Weights place_weights(const ir::Graph& graph, const Capabilities& caps);

/// The plan that runs once, at load: it uploads the file's tensors and computes the weights.
Plan plan_setup(const ir::Graph& graph, const Weights& weights, const Settings& settings);

/// The plan for calls whose symbols lie within `symbols`.
Plan plan_calls(const ir::Graph& graph, const Weights& weights, std::span<const ir::Range> symbols,
                const Settings& settings);

/// Sets Step::barrier wherever a step touches bytes that conflict with those of the steps since
/// the last barrier.
void place_barriers(std::span<Step> steps);

/// The inputs and outputs for which a copy would cost more than recording their steps in each call.
/// `work` is the order of the steps.
std::vector<ir::ValueId> choose_direct_ports(const ir::Graph& graph,
                                             std::span<const ir::ValueId> work,
                                             std::span<const ir::Range> symbols);

/// The first of the values that overwrite one another.
ir::ValueId memory_owner(const ir::Graph& graph, ir::ValueId id);

std::string to_string(const Plan& plan);

}  // namespace pumice::plan
