#pragma once

#include "builder/call.h"

namespace pumice::ops {

/// The arguments of a call to attention or to its gradient. Coordinates are those of a result in
/// which the query heads that share a key head have an axis of their own, and so are rows of one
/// tile: the batch, the group, the query, and a column.
struct AttentionCall {
  explicit AttentionCall(const Call& c);

  /// Those of the result, with that axis.
  Shape grouped_sizes() const;
  static const Index& row(const Coords& at) { return at[at.size() - 2]; }

  /// Of the query, the key, the value, the mask, or a tensor like one of them.
  Expr element(const Tensor& x, const Coords& at, const Index& line, const Index& inner) const;
  Expr score(const Expr& product, const Coords& at, const Index& key) const;
  /// Whether dropout keeps a weight; empty without a seed. python/pumice/_fused.py has it too.
  Expr kept(const Coords& at, const Index& key) const;
  /// What makes up for the weights that are dropped.
  double gain() const { return dropout == 1 ? 0 : 1 / (1 - dropout); }

  Builder& builder;
  Tensor query;
  Tensor keys;
  Tensor values;
  DType dtype;
  bool causal;
  double dropout;
  Expr scale;
  std::optional<Tensor> mask;
  std::optional<Tensor> sinks;  ///< for each head, a score that adds no value
  std::optional<Tensor> seed;   ///< two int32
  Shape batch;
  Index group = 1;
};

}  // namespace pumice::ops
