// One step of a language model, from its tokens to the next one.
#pragma once

#include <array>
#include <cstdint>

#include "ir/lowered.h"
#include "ir/model.h"
#include "llm/memory.h"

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
  std::int32_t prompt = 0;    ///< the tokens of the whole sequence that were given, not generated
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  /// Which of Sampling's flags are set, in their order.
  std::array<bool, 5> flags() const;

  bool operator==(const StepHeader&) const = default;
};

inline constexpr int kHeaderWords = sizeof(StepHeader) / sizeof(std::int32_t);

struct Step {
  /// It takes the words of a step, a length for each of `windows`, and the flags of Sampling. It
  /// gives the words of the next step and the logits.
  ir::Lowered model;
  std::int64_t most_tokens = 0;  ///< in one step
  std::int64_t max_length = 0;
  std::int64_t vocabulary = 0;
  /// For each length along which caches are read, their sliding window, or 0.
  std::vector<std::int64_t> windows;
  Memory memory;
};

/// `model` takes token ids [1, n] and the position of the first, and returns the last token's
/// logits. Its further inputs are as docs/llm-folder.md says for each format of the saved folder.
Step lower_step(const ir::Model& model, const CacheSettings& settings);

}  // namespace pumice::llm
