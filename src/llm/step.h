// One step of a language model, from its tokens to the next one.
#pragma once

#include <cstdint>

#include "ir/lowered.h"
#include "ir/model.h"

namespace pumice::llm {

/// A step takes these words and then its tokens. It gives the same for the step that follows, with
/// one token; so the host has only to pass one step's output to the next.
struct StepHeader {
  std::int32_t position = 0;  ///< of the first token
  float temperature = 0;
  std::int32_t top_k = 0;
  float top_p = 1;
  std::uint32_t key = 0;      ///< of the random numbers
  std::uint32_t counter = 0;  ///< the position is added to it

  bool operator==(const StepHeader&) const = default;
};

inline constexpr int kHeaderWords = sizeof(StepHeader) / sizeof(std::int32_t);

struct Step {
  /// It takes the words of a step and the three flags of Sampling, and gives the words of the next
  /// step and the logits.
  ir::Lowered model;
  std::int64_t most_tokens = 0;  ///< in one step
  std::int64_t max_length = 0;
  std::int64_t vocabulary = 0;
};

/// `model` takes token ids [1, n], the position of the first, and its caches, each with a row for
/// every position. It writes to those, and returns the last token's logits. The caches become
/// state.
Step lower_step(const ir::Model& model);

}  // namespace pumice::llm
