// The JSON of torch/_export/serde/schema.py, major version 8.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "ir/model.h"

namespace pumice::formats {

using Json = nlohmann::json;

/// The schema's unions are objects with one key.
struct Union {
  std::string tag;
  const Json& value;
};
Union unpack(const Json& json);

class GraphReader {
 public:
  /// Reads the symbols and their ranges into `model`.
  GraphReader(const Json& range_constraints, ir::Model& model);

  /// Leaves the block's inputs and outputs to the caller, as the signature sorts those.
  ir::Block body(const Json& graph, int nesting = 0);
  ir::NodeArgument argument(const Json& json, int nesting = 0);
  ir::TensorType tensor_type(const Json& meta);

 private:
  ir::Index size(const Json& json);
  ir::Index size_from_text(std::string_view text);
  ir::Index symbol(std::string_view name);
  void note_example(const ir::Index& size, const Json& hint);
  ir::NodeArgument subgraph(const Json& graph, int nesting);
  ir::Node node(const Json& json, int nesting);

  const Json& ranges_;
  ir::Model& model_;
  std::map<std::string, ir::Index, std::less<>> symbols_;
  int64_t nodes_ = 0;
};

/// Adds them to a model that has its inputs and its calling convention.
void read_guards(const Json& codes, ir::Model& model);

}  // namespace pumice::formats
