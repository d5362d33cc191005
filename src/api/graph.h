// What lies behind the public Graph, Value and Size.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "api/impl.h"
#include "lower/assembly.h"

namespace pumice {

struct Graph::Impl {
  /// Null for the graph that an operator's definition is given.
  std::unique_ptr<lower::Assembly> assembly;
  /// Null once that definition has returned.
  ops::Builder* current = nullptr;
  std::vector<std::pair<ops::Tensor, ir::ValueId>> constants = {};
  std::vector<ir::Index> dimensions = {};

  ops::Builder& builder() const;
  lower::Assembly& whole() const;
};

struct Value::Impl {
  Graph graph;
  ops::Tensor tensor;
};

struct Size::Impl {
  Graph graph;
  ir::Index index;
};

namespace api {

Value make_value(const Graph& graph, ops::Tensor tensor);
Size make_size(const Graph& graph, const ir::Index& index);

// These throw for what belongs to another graph.
const ops::Tensor& tensor_in(const Graph& graph, const Value& value);
ir::Index index_in(const Graph& graph, const Size& size);

/// `special` must have an answer for each Size, Tensor and Value, and may have one for the rest.
using Special = std::function<std::optional<ops::Item>(const Argument&)>;
ops::Given to_given(const Arguments& arguments, const Special& special);

Argument to_argument(const Graph& graph, const ops::Item& item);

}  // namespace api
}  // namespace pumice
