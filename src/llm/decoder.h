#pragma once

#include <pumice/language_model.h>

#include <span>
#include <vector>

#include "llm/context.h"

namespace pumice::llm {

/// A sequence's share of a step.
struct StepRow {
  StepHeader header;
  std::span<const std::int64_t> tokens;  ///< as many in each row
  const TokenMask* allowed = nullptr;
};

/// The compiled step of a language model, and its memory. One thread at a time may use it.
class Decoder {
 public:
  Decoder(gpu::Gpu& gpu, runtime::WeightStore& store, Step model,
          const compile::Settings& settings);

  /// The context must have made room for the rows, and advances.
  runtime::QueuedCall queue(std::span<const StepRow> rows, bool logits);
  /// Throws if the step has failed.
  void wait(const runtime::QueuedCall& call);
  static std::int64_t token_of(const runtime::QueuedCall& call, int row);
  Array logits_of(const runtime::QueuedCall& call, int row) const;

  /// The first `sequences` slots must be empty, and are left with nonsense.
  std::vector<DispatchTime> profile(std::int64_t position, std::int64_t tokens, int sequences);

  const Step& model() const { return model_; }
  runtime::Runner& runner() { return runner_; }
  Context& context() { return context_; }
  std::int64_t tokens_computed() const { return computed_; }

 private:
  /// `sizes` must outlive the arguments.
  std::vector<runtime::CallInput> arguments_for(std::span<const StepRow> rows, Sizes& sizes);

  gpu::Gpu& gpu_;
  Step model_;  ///< its step has moved into the runner
  std::shared_ptr<runtime::Instance> instance_;
  runtime::Runner runner_;
  Context context_;
  std::int64_t computed_ = 0;
};

}  // namespace pumice::llm
