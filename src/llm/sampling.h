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

/// The first four are flags: sizes of 0 or 1, so that a plan has only the work that they call for.
/// A flag that is set in vain, for another sequence of a batch, changes nothing.
struct Sampling {
  ir::Index draws;
  ir::Index by_count;
  ir::Index by_mass;
  ir::Index adjusts;  ///< by penalties and the mask
  ir::Expr temperature;
  ir::Expr top_k;
  ir::Expr top_p;
  ir::Expr min_p;
  ir::Expr key;      ///< of the random numbers
  ir::Expr counter;  ///< differs from one token to the next
  Penalties penalties;
  std::function<ir::Expr(const ir::Index&)> mask_word;  ///< has a bit for each allowed token
};

/// The chosen position in the vector `raw` of logits, as an int32 with reductions that suit one
/// workgroup.
ir::Expr sample(const ops::Tensor& raw, const Sampling& sampling);

}  // namespace pumice::llm
