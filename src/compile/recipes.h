#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace pumice::compile {

/// Tells when values that are made at load, in whichever graphs, are going to have the same bytes.
class Recipes {
 public:
  explicit Recipes(const ir::Graph& graph);

  /// By value, a fingerprint of how it is computed and packed, and of what `of_stored` says about
  /// each Stored value that it comes from. Those of activations are empty.
  std::vector<std::string> keys(const std::function<std::string(ir::ValueId)>& of_stored) const;

 private:
  struct Recipe {
    std::uint64_t hash = 0;            ///< of all but its sources
    std::vector<ir::ValueId> sources;  ///< in the order in which it reads them
  };

  const ir::Graph& graph_;
  std::vector<Recipe> recipes_;
};

}  // namespace pumice::compile
