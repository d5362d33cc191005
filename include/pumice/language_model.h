#pragma once

#include <pumice/handle.h>
#include <pumice/program.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace pumice {

using TokenIds = std::vector<std::int64_t>;

/// A set of tokens. The token t is the bit t % 32 of the word t / 32.
using TokenMask = std::vector<std::uint32_t>;

/// Logarithms of probabilities, as the model gives them, before penalties and temperature.
struct Logprobs {
  float chosen = 0;
  std::vector<std::pair<std::int64_t, float>> top;  ///< the likeliest tokens, in order
};

/// How the next token is chosen, and when to stop.
struct Generation {
  float temperature =
      0;  ///< with 0 it is the likeliest token, and top_k, top_p, min_p and the seed do not matter
  std::int64_t top_k = 0;             ///< only this many of the likeliest are drawn from; 0 for all
  float top_p = 1;                    ///< of those, only the fewest that are together this likely
  std::optional<std::uint64_t> seed;  ///< without it, each generation differs
  std::optional<TokenIds> stop_ids;   ///< without it, the model's own
  /// Called before each wait for the GPU. If it throws, the stream can go on later or be dropped.
  std::function<void()> poll;
  float min_p = 0;  ///< of those, only the ones at least this many times as likely as the likeliest
  /// The logit of a token in the prompt or the reply is divided by it, or multiplied if negative.
  float repetition_penalty = 1;
  float presence_penalty = 0;   ///< is taken from the logit of a token that is in the reply
  float frequency_penalty = 0;  ///< the same, for each time that it is
  /// With it, each token has its Logprobs, with so many of the likeliest.
  std::optional<std::int64_t> logprobs;
  /// Called before each choice with the token that was chosen before, if any. It gives the tokens
  /// to choose from, or nothing for all. What it throws ends this stream alone, whose next() throws
  /// it.
  std::function<std::optional<TokenMask>(std::optional<std::int64_t>)> allowed;
};

/// The tokens of one generation. Copies refer to the same stream. The GPU works ahead of the reader
/// by a token, or in a batch by a few.
class PUMICE_API TokenStream {
 public:
  /// Nothing once the stream has given a stop id, all that was asked for, or filled max_length().
  /// If it has to run the model, the other streams that are being read go along.
  std::optional<std::int64_t> next();
  /// Whether next() will return or throw without running the model.
  bool ready() const;
  /// Ends the stream, and frees its place in the batch, as dropping it does.
  void close();

  /// For the token that next() gave last, if Generation::logprobs was set.
  std::optional<Logprobs> logprobs() const;
  /// How many tokens of the prompt were in the cache. It is known with the first token.
  std::int64_t cached_tokens() const;

  struct Impl;

 private:
  friend struct Access;
  explicit TokenStream(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "TokenStream"> impl_;
};

/// A decoder with its weights and its KV cache on a GPU. Copies refer to the same
/// model. Threads and streams may share it. Options::max_batch streams are decoded together, and
/// the others wait or take turns.
class PUMICE_API LanguageModel {
 public:
  /// Loads a folder from save(), here or in Python. It keeps the precision, the weights and the
  /// cache that it was saved with, unless `options` asks for less, and by default its max_length.
  static LanguageModel load(const std::filesystem::path& folder, const Options& options = {},
                            std::optional<std::int64_t> max_length = {});

  /// Writes the graph, the weights, quantized if they are, and the tokenizer that it was loaded
  /// with. They replace a model that is there, all at once. No other file is deleted.
  void save(const std::filesystem::path& folder) const;

  /// Checks the arguments; the work starts with the stream's first next(). What the prompt has in
  /// common with the tokens in the cache is not computed again.
  TokenStream generate(TokenIds prompt, std::int64_t max_new_tokens,
                       Generation generation = {}) const;

  /// Runs one step for these streams, after which those that are ready() can be read. A step has a
  /// token for each of up to max_batch() of them, or a chunk of one prompt. The others wait for a
  /// place in their order. If a stream fails, its own next() throws.
  void step(std::span<const TokenStream> streams, const std::function<void()>& poll = {}) const;

  /// The float32 scores of all tokens for the place after `prompt`.
  Array logits(const TokenIds& prompt, const std::function<void()>& poll = {}) const;

  /// Forgets the tokens in the cache.
  void reset() const;

  std::int64_t max_length() const;
  std::int64_t max_batch() const;
  std::int64_t vocabulary_size() const;
  const TokenIds& stop_ids() const;
  /// What the cache has grown to, with the state of recurrent layers and its snapshots.
  std::int64_t cache_bytes() const;
  /// How many tokens have gone through the model since it was loaded.
  std::int64_t tokens_computed() const;
  const Device& device() const;

  /// For the step that ran last. The cache counts among the weights.
  Stats stats() const;
  /// That step's dispatches, as text for people.
  std::string describe() const;
  /// The median GPU time of each dispatch in a greedy step of `tokens` tokens at `position`, for
  /// each of so many `sequences`. The cache forgets what it has.
  std::vector<DispatchTime> profile(std::int64_t position, std::int64_t tokens = 1,
                                    std::int64_t sequences = 1) const;

  struct Impl;

 private:
  friend struct Access;
  explicit LanguageModel(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "LanguageModel"> impl_;
};

}  // namespace pumice
