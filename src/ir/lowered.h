// What lowering hands on: a graph of primitives, and what its callers must know.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/guard.h"
#include "ir/host.h"

namespace pumice::ir {

/// An input or output as callers see it.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  Shape sizes;
  /// For an input that is an integer and not a tensor, the size that it gives.
  std::optional<Index> number;
};

/// What an input's strides at the caller's must have in common with those it was exported with.
struct StrideNeed {
  enum class Level : std::uint8_t { Order, Exact, WithOffset };
  int input = 0;
  Level level = Level::Order;
  Shape strides;
  Index offset;
  std::string reason;  ///< the operator that goes by them
};

struct Lowered {
  Graph graph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The inputs that the model changes. Their new values follow the outputs in the graph.
  std::vector<int> mutated_inputs;
  /// Pairs of such an input and another that is read only before the first write. They may be one.
  std::set<std::pair<int, int>> read_before_write;
  std::set<int> tracked_writes;  ///< the inputs that are written where autograd records it
  std::vector<Guard> guards;
  std::vector<StrideNeed> stride_needs;
  std::map<int, int64_t> examples;  ///< as in Model
  /// Symbols whose size classes are few and wide, since one run goes through all their values.
  std::set<int> growing_symbols;
  std::map<std::string, int> operator_counts;
  /// Empty if the graph runs in one go. Otherwise the last step comes after all values.
  std::vector<HostStep> host_steps;
};

}  // namespace pumice::ir
