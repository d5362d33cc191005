#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace pumice::plan {

/// A plan with the captions of its inputs and outputs.
struct Sketch {
  std::string title;
  Plan plan;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// A Graphviz graph with a frame for each sketch, a box for each dispatch, and an arrow wherever
/// one reads what another wrote.
std::string draw(std::span<const Sketch> sketches);

}  // namespace pumice::plan
