// From logits to a token, without sorting them.
#pragma once

#include "builder/builder.h"

namespace pumice::llm {

/// What makes tokens that have occurred less likely.
struct Penalties {
  ops::Tensor tokens;
  ir::Expr length;  ///< of the sequence so far
  ir::Expr prompt;  ///< the last two count only the tokens from here on
  ir::Expr repetition;
  ir::Expr presence;
  ir::Expr frequency;
};

/// The first five are flags: sizes of 0 or 1, so that a plan has only the work that they call for.
struct Sampling {
  ir::Index draws;
  ir::Index by_count;
  ir::Index by_mass;
  ir::Index by_share;
  ir::Index penalizes;
  ir::Expr temperature;
  ir::Expr top_k;
  ir::Expr top_p;
  ir::Expr min_p;
  ir::Expr key;      ///< of the random numbers
  ir::Expr counter;  ///< differs from one token to the next
  Penalties penalties;
};

/// The chosen position in the vector `raw` of logits, as an int32 with reductions that suit one
/// workgroup.
ir::Expr sample(const ops::Tensor& raw, const Sampling& sampling);

}  // namespace pumice::llm
