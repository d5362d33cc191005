// One step of a language model, from its tokens to the next one.
#pragma once

#include <cstdint>

#include "ir/lowered.h"
#include "ir/model.h"
#include "llm/memory.h"

namespace pumice::llm {

/// For each sequence, a step takes these words, its tokens, any page tables, and with the flag
/// `adjusts` a mask of the tokens that it may choose.
struct StepHeader {
  std::int32_t position = 0;  ///< of the first token
  std::int32_t slot = 0;      ///< which has the sequence's state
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
};

inline constexpr int kHeaderWords = sizeof(StepHeader) / sizeof(std::int32_t);
/// Stands for the token that the slot's last step chose, so that the host need not wait for it.
inline constexpr std::int64_t kLatestToken = -1;
/// The name of the state that has each slot's tokens.
inline constexpr const char* kHistory = "tokens";

struct Step {
  /// It takes the words, the number of tokens, a length for each of `windows`, and the flags of
  /// Sampling. It gives the chosen token and the logits. With a `max_batch` above 1, all these
  /// tensors have a first axis for the sequences.
  ir::Lowered model;
  std::int64_t most_tokens = 0;  ///< of a sequence in one step
  std::int64_t max_length = 0;
  std::int64_t max_batch = 1;
  std::int64_t vocabulary = 0;
  /// For each length along which caches are read, their sliding window, or 0.
  std::vector<std::int64_t> windows;
  Memory memory;

  std::int64_t mask_words() const { return ceil_div(vocabulary, 32); }
};

/// `model` takes token ids [1, n] and the position of the first, and returns the last token's
/// logits. Its further inputs are as docs/llm-folder.md says for each format of the saved folder.
Step lower_step(const ir::Model& model, const CacheSettings& settings);

}  // namespace pumice::llm
