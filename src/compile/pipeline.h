// The one road from lowered models to plans. It needs no GPU. A program, an eager call and a user's
// kernel differ only in their settings.
#pragma once

#include <pumice/program.h>

#include <variant>

#include "compile/partition.h"
#include "compile/setup.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace pumice::compile {

struct Settings : passes::Settings {
  explicit Settings(const Capabilities& device, const Options& options = {});

  /// With `in_place`, the memory of the inputs, and then of the outputs that overwrite none. Only
  /// those outputs need `destinations`.
  std::vector<Region> ports;
  bool tune = false;
  bool tabled = false;  ///< as in codegen::Target
};

struct StagedModel {
  ir::Lowered whole;          ///< for its callers; the values have moved into the stages
  std::vector<Stage> stages;  ///< just one, unless the host is needed in mid-call
};

/// Models that share their weights and state, such as the methods of a .pte.
struct Module {
  Settings settings;
  std::vector<StagedModel> models = {};
  Setup setup = {};
};

/// Runs all passes that do not depend on the sizes of a call.
Module compile_models(std::vector<ir::Lowered> models, Settings settings);

/// A stage after the passes for one size class, and all else that the planner takes.
struct Specialized {
  ir::Graph graph;
  plan::GivenMemory memory;
  std::vector<ir::Range> size_class;
  plan::Settings settings;

  plan::Plan plan() const { return plan::make_plan(graph, memory, size_class, settings); }
};

/// The plan's given regions are those of the setup. With `in_place`, the ports and the status word
/// follow.
Specialized specialize(const Module& module, const Stage& stage, std::vector<ir::Range> size_class);

/// What fills those of the setup's regions that are `wanted`. The status word follows
/// them.
Specialized specialize_setup(const Setup& setup, const std::vector<bool>& wanted,
                             const Capabilities& caps);

using PassFunction =
    std::variant<void (*)(ir::Graph&), void (*)(ir::Graph&, const passes::Settings&)>;

/// Runs the passes on a model of one stage, up to and with `last`, and leaves its weights in it.
void run_up_to(PassFunction last, ir::Lowered& model, const Settings& settings);

}  // namespace pumice::compile
