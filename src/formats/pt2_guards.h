// The `guards_code` of an export, whose sources are paths through the model's nested arguments.
#pragma once

#include "formats/pt2_graph.h"

namespace pumice::formats {

/// Adds them to a model that has its inputs and its calling convention.
void read_guards(const Json& codes, ir::Model& model);

}  // namespace pumice::formats
