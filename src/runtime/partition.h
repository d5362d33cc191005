// Cuts a graph at the steps of the host, into models that each run in one go.
#pragma once

#include <optional>
#include <vector>

#include "ops/lower.h"

namespace pumice::runtime {

/// A part of a graph. The ids are those of the whole.
struct Part {
  /// It takes `symbols` as integers, and then `inputs`.
  ops::Lowered model;
  std::vector<int> symbols;
  std::vector<ir::ValueId> inputs;
  std::vector<ir::ValueId> outputs;
};

struct Partition {
  /// Gives the first contents of the values that last from call to call.
  std::optional<Part> setup;
  /// For each step of the host, what must be computed before it.
  std::vector<std::optional<Part>> parts;
  /// What the values that last become at the end of a call.
  std::vector<ir::HostStep::Move> updates;
};

/// What depends on no input is not handed on: each part that needs it has its own copy.
Partition partition(ir::Graph graph, const std::vector<ir::HostStep>& steps);

}  // namespace pumice::runtime
