// From logits to a token, without sorting them.
#pragma once

#include "ops/builder.h"

namespace pumice::ops {

/// The first three are sizes of 0 or 1, so that a plan has only the work that they call for.
struct Sampling {
  Index draws;
  Index by_count;
  Index by_mass;
  Expr temperature;
  Expr top_k;
  Expr top_p;
  Expr key;      ///< of the random numbers
  Expr counter;  ///< differs from one token to the next
};

/// The chosen position in the vector `logits`, as an int32 with folds that suit one team.
Expr sample(const Tensor& logits, const Sampling& sampling);

}  // namespace pumice::ops
