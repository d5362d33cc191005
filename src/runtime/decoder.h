#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ops/decoder.h"
#include "runtime/engine.h"

namespace pumice::runtime {

/// Queues the steps of a language model, and knows which tokens its cache holds. One thread at a
/// time may use it.
class Decoder {
 public:
  using Tokens = std::span<const std::int64_t>;
  using Poll = std::function<void()>;

  Decoder(gpu::Gpu& gpu, ops::Decoder model, const Options& options);

  /// The token after `tokens`. With `ahead`, the step after that is queued before the wait, in the
  /// hope that the next call goes on from here with the same settings.
  std::int64_t next(Tokens tokens, const ops::StepHeader& settings, bool ahead, const Poll& poll);
  Array logits(Tokens tokens, const Poll& poll);
  std::vector<DispatchTime> profile(std::int64_t position, std::int64_t tokens);
  /// Forgets the cache from `length` on, and the step that is ahead.
  void truncate(std::size_t length);

  const ops::Decoder& model() const { return model_; }
  Engine& engine() { return engine_; }
  std::int64_t tokens_computed() const { return computed_; }

 private:
  Call start(Tokens tokens, const ops::StepHeader& settings, bool logits, const Poll& poll);
  Call queue(const gpu::Slice& words, const ops::StepHeader& settings, bool logits);
  gpu::Slice stage_step(ops::StepHeader header, std::size_t position, Tokens tokens);
  void finish(const Call& call, const Poll& poll);
  /// Forgets the cache from the first step that failed while nobody waited for it.
  void drop_failed_steps();

  gpu::Gpu& gpu_;
  ops::Decoder model_;  ///< its step has moved into the engine
  Engine engine_;
  std::vector<std::int64_t> cached_;  ///< the tokens whose steps have been queued
  std::optional<Call> ahead_;         ///< the step of the last of them, if nobody has read it
  ops::StepHeader settings_;          ///< of that step
  /// The steps that were queued and not finished, with the positions of their first tokens.
  std::vector<std::pair<StatusPtr, std::size_t>> unfinished_;
  std::int64_t computed_ = 0;
};

}  // namespace pumice::runtime
