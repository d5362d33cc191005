// Cuts a model at the steps of the host, into stages that each run in one go.
#pragma once

#include <vector>

#include "ir/lowered.h"

namespace pumice::compile {

struct Stage {
  /// It takes `symbols` as integers, and then `inputs`. If it is the whole model, it takes that
  /// model's inputs, and the lists are empty.
  ir::Lowered model;
  std::vector<int> symbols = {};
  std::vector<ir::ValueId> inputs = {};  ///< by their ids in the whole model
  std::vector<ir::ValueId> outputs = {};
  /// The step of the host that it comes before. After the last comes the stage that replaces state.
  int step = 0;
  /// It runs only if a call fails, and takes back what that step's stage has scattered into state.
  bool undoes = false;
};

/// Empties the values that neither a caller nor the host needs. All keep their ids.
void drop_unused(ir::Lowered& model);

/// Moves the values into stages. What depends on no input is not handed on: each stage that needs
/// it has it too.
std::vector<Stage> partition(ir::Lowered& model);

}  // namespace pumice::compile
