#pragma once

#include <pumice/handle.h>
#include <pumice/program.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace pumice {

using TokenIds = std::vector<std::int64_t>;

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
};

/// The tokens of one generation. The GPU works ahead of the reader by a token.
class PUMICE_API TokenStream {
 public:
  /// Nothing once the stream has given a stop id, all that was asked for, or filled max_length().
  std::optional<std::int64_t> next();

  struct Impl;

 private:
  friend struct Access;
  explicit TokenStream(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "TokenStream"> impl_;
};

/// A decoder with its weights and its KV cache on a GPU. Copies refer to the same
/// model. Threads and streams may share it, but take turns with the one cache.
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

  /// The float32 scores of all tokens for the place after `prompt`.
  Array logits(const TokenIds& prompt, const std::function<void()>& poll = {}) const;

  /// Forgets the tokens in the cache.
  void reset() const;

  std::int64_t max_length() const;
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
  /// The median GPU time of each dispatch in a greedy step of `tokens` tokens at `position`. The
  /// cache forgets what it has.
  std::vector<DispatchTime> profile(std::int64_t position, std::int64_t tokens = 1) const;

  struct Impl;

 private:
  friend struct Access;
  explicit LanguageModel(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  detail::Handle<Impl, "LanguageModel"> impl_;
};

}  // namespace pumice
