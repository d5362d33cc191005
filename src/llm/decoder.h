#pragma once

#include <functional>
#include <span>
#include <vector>

#include "llm/context.h"

namespace pumice::llm {

/// Queues the steps of a language model, and knows which tokens its cache holds. One thread at a
/// time may use it.
class Decoder {
 public:
  using Tokens = std::span<const std::int64_t>;
  using Poll = std::function<void()>;

  Decoder(gpu::Gpu& gpu, runtime::WeightStore& store, Step model,
          const compile::Settings& settings);

  /// The token after `tokens`. With `ahead`, the step after that is queued before the wait, in the
  /// hope that the next call goes on from here with the same settings.
  std::int64_t next(Tokens tokens, const StepHeader& settings, bool ahead, const Poll& poll);
  Array logits(Tokens tokens, const Poll& poll);
  std::vector<DispatchTime> profile(std::int64_t position, std::int64_t tokens);
  /// Forgets the cache from `length` on, or from earlier if it must, and the step that is ahead.
  void truncate(std::size_t length);

  const Step& model() const { return model_; }
  runtime::Runner& runner() { return runner_; }
  std::int64_t cache_bytes() const { return context_.bytes(); }
  std::int64_t tokens_computed() const { return computed_; }

 private:
  runtime::QueuedCall start(Tokens tokens, const StepHeader& settings, bool logits,
                            const Poll& poll);
  runtime::QueuedCall queue(const gpu::Slice& words, const StepHeader& settings, bool logits);
  gpu::Slice stage_step(StepHeader header, std::size_t position, Tokens tokens);
  void finish(const runtime::QueuedCall& call, const Poll& poll);
  /// Forgets the cache from the first step that failed while nobody waited for it.
  void drop_failed_steps();

  gpu::Gpu& gpu_;
  Step model_;  ///< its step has moved into the runner
  std::shared_ptr<runtime::Instance> instance_;
  runtime::Runner runner_;
  Context context_;
  std::int64_t sequence_length_ = 0;  ///< for which the cache was computed
  std::vector<std::int64_t> cached_;  ///< the tokens whose steps have been queued
  std::optional<runtime::QueuedCall>
      ahead_;            ///< the step of the last of them, if nobody has read it
  StepHeader settings_;  ///< of that step
  /// The steps that were queued and not finished, with the positions of their first tokens.
  std::vector<std::pair<runtime::StatusPtr, std::size_t>> unfinished_;
  std::int64_t computed_ = 0;
};

}  // namespace pumice::llm
