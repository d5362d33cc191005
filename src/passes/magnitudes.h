// A forward dataflow analysis for precision="fp16": which values are likely to leave the range of
// float16. It need not be complete, since an overflow that it misses is reported at run time.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace pumice::passes {

/// How far a value is from the model's inputs and tables.
enum class Depth : std::uint8_t {
  Given,       ///< no matmul comes before it
  Linear,      ///< matmuls and arithmetic do, as in a change of coordinates
  Activation,  ///< a matmul and then a nonlinear function do
};

struct Magnitude {
  Depth depth = Depth::Given;
  bool low = false;   ///< it takes in a constant below -65504, such as the fill of a mask
  bool high = false;  ///< or above 65504
  bool tiny = false;  ///< all of it is scaled down into float16's subnormal numbers
  bool zero = false;
  bool counted = false;  ///< it is a sum or an integer, which a tiny factor brings back to size
  bool masked = false;   ///< it takes in a large fill, or a broadcast input that may hold one

  bool out_of_range() const { return low || high || tiny; }
};

class Magnitudes {
 public:
  explicit Magnitudes(const ir::Graph& graph);

  const Magnitude& of(ir::ValueId id) const { return values_[id]; }
  /// For a node of one of the value's expressions.
  const Magnitude& of(ir::ValueId id, const ir::Expr& node) const {
    return nodes_[id].at(node->hash);
  }

 private:
  Magnitude of_value(ir::ValueId id);
  Magnitude of_expr(ir::ValueId id, const ir::Expr& expr, const Magnitude& result);
  Magnitude of_load(const ir::Value& reader, const ir::Expr& load) const;
  Magnitude of_call(ir::ValueId id, const ir::Expr& call, const ir::Function* function) const;

  const ir::Graph& graph_;
  std::vector<Magnitude> values_;
  std::vector<std::unordered_map<std::uint64_t, Magnitude>> nodes_;
};

/// fn::min or fn::max if `node` is a Where that picks between what it compares, as relu does.
const ir::Function* as_clamp(const ir::Expr& node);

}  // namespace pumice::passes
