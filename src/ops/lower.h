#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/host.h"
#include "ir/model.h"

namespace pumice::ops {

/// An input or output as callers see it.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  ir::Shape sizes;
  /// For an input that is an integer and not a tensor, the size that it gives.
  std::optional<ir::Index> number;
};

/// What an input's strides at the caller's must have in common with those it was exported with.
struct StrideNeed {
  enum class Level : std::uint8_t { Order, Exact, WithOffset };
  int input = 0;
  Level level = Level::Order;
  ir::Shape strides;
  ir::Index offset;
  std::string reason;  ///< the operator that goes by them
};

struct Lowered {
  ir::Graph graph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The inputs that the model changes. Their new values follow the outputs in the graph.
  std::vector<int> mutated_inputs;
  /// Pairs of such an input and another that is read only before the first write. They may be one.
  std::set<std::pair<int, int>> read_before_write;
  std::set<int> tracked_writes;  ///< the inputs that are written where autograd records it
  std::vector<ir::Guard> guards;
  std::vector<StrideNeed> stride_needs;
  std::map<int, int64_t> examples;  ///< as in ir::Model
  std::map<std::string, int> operator_counts;
  /// Empty if the graph runs in one go. Otherwise the last step comes after all values.
  std::vector<ir::HostStep> host_steps;
};

/// Turns ATen operators into primitives. Throws one UnsupportedError that lists all it cannot do.
Lowered lower(const ir::Model& model);

class Assembly;
class Tensor;

/// The same for a model that is part of a larger graph, which must be empty so far. `input` makes
/// each input, and the outputs are returned.
std::vector<Tensor> lower_within(Assembly& assembly, const ir::Model& model,
                                 const std::function<Tensor(const Port&)>& input);

}  // namespace pumice::ops
