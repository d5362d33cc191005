// From logits to a token, without sorting them.
#pragma once

#include "builder/builder.h"

namespace pumice::llm {

/// The first three are sizes of 0 or 1, so that a plan has only the work that they call for.
struct Sampling {
  ir::Index draws;
  ir::Index by_count;
  ir::Index by_mass;
  ir::Expr temperature;
  ir::Expr top_k;
  ir::Expr top_p;
  ir::Expr key;      ///< of the random numbers
  ir::Expr counter;  ///< differs from one token to the next
};

/// The chosen position in the vector `logits`, as an int32 with reductions that suit one workgroup.
ir::Expr sample(const ops::Tensor& logits, const Sampling& sampling);

}  // namespace pumice::llm
