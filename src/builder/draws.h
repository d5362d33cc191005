// Random numbers. Each is a hash of its position, of the operator that draws it, of a seed, and of
// the number of calls so far. The last two are the program's state, so nothing is folded at load.
#pragma once

#include "builder/formulas.h"

namespace pumice::ops {

/// The numbers of one element. Each that is asked for is independent of all others.
class Draws {
 public:
  Draws(Tensor state, const Coords& at, const Shape& sizes)
      : state_(std::move(state)), position_(from_index(ir::flatten(at, sizes))) {}

  /// An integer of up to 63 bits, which is an int32 if it fits.
  Expr bits(int count) const;
  /// From 0 to below 1, even after rounding to `dtype`.
  Expr uniform(DType dtype = DType::Float32) const;
  /// With rate 1. It is never 0 or infinite.
  Expr exponential() const;
  Expr normal() const;
  /// A float32 from a function of kernels/draws.glsl, which takes as many words as it needs.
  Expr by_rejection(const ir::Function& sampler, const Exprs& parameters) const;

 private:
  /// What philox() takes for a new stream.
  Exprs stream() const;

  Tensor state_;
  Expr position_;
};

using Sampler = std::function<Expr(const Draws&, const Coords&)>;
Tensor sampled(Builder& builder, const Shape& sizes, DType dtype, const Sampler& sampler);

}  // namespace pumice::ops
