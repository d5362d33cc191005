#include "llm/decoder.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/transfer.h"

namespace pumice::llm {
namespace {

constexpr std::int64_t kWordBytes = 4;

/// Those of Sampling.
struct Flags {
  bool draws = false;
  bool by_count = false;
  bool by_mass = false;
  bool adjusts = false;

  Flags(std::span<const StepRow> rows, std::int64_t max_batch) {
    for (const auto& [header, tokens, allowed] : rows) {
      draws |= header.temperature > 0;
      by_count |= header.top_k > 0;
      by_mass |= header.top_p < 1;
      adjusts |= allowed != nullptr || header.repetition_penalty != 1 ||
                 header.presence_penalty != 0 || header.frequency_penalty != 0;
    }
    if (max_batch == 1) return;
    // Each combination has its own plans, and a whole batch would wait while one is made.
    adjusts |= rows[0].tokens.size() > 1;
    by_count = by_mass = by_count || by_mass || adjusts;
    draws |= adjusts;
  }
};

}  // namespace

Decoder::Decoder(gpu::Gpu& gpu, runtime::WeightStore& store, Step model,
                 const compile::Settings& settings)
    : gpu_(gpu),
      model_(std::move(model)),
      instance_(runtime::load_model(gpu, store, std::exchange(model_.model, {}), settings)),
      runner_(instance_, 0),
      context_(*instance_, runner_, model_) {
  runner_.prepare();
}

std::vector<runtime::CallInput> Decoder::arguments_for(std::span<const StepRow> rows,
                                                       Sizes& sizes) {
  const std::int64_t tokens = std::ssize(rows[0].tokens);
  const auto position = [](const StepRow& row) { return row.header.position; };
  const std::int64_t length =
      context_.length_for(position(std::ranges::max(rows, {}, position)) + tokens);
  const Flags flags(rows, model_.max_batch);
  std::vector<std::int32_t> words;
  const auto append = [&](const auto& more) {
    words.insert(words.end(), more.begin(), more.end());
  };
  for (const StepRow& row : rows) {
    append(std::bit_cast<std::array<std::int32_t, kHeaderWords>>(row.header));
    for (const std::int64_t token : row.tokens) words.push_back(static_cast<std::int32_t>(token));
    context_.add_page_tables(row.header.slot, length, words);
    if (row.allowed != nullptr)
      append(std::span(*row.allowed).first(model_.mask_words()));
    else if (flags.adjusts)
      words.resize(words.size() + model_.mask_words(), -1);
  }
  sizes = {std::ssize(words) / std::ssize(rows)};
  if (model_.max_batch > 1) sizes.insert(sizes.begin(), std::ssize(rows));

  std::vector<runtime::CallInput> arguments{
      {{DType::Int32, sizes}, runtime::stage(gpu_, std::as_bytes(std::span(words)))}};
  const auto add = [&](std::int64_t number) { arguments.push_back({{DType::Int64, {}, number}}); };
  add(tokens);
  for (const std::int64_t window : model_.windows) {
    const bool slides = window != 0 && window < length;
    add(slides ? std::clamp<std::int64_t>(window - 1 + tokens, 2, length) : length);
  }
  for (const bool flag : {flags.draws, flags.by_count, flags.by_mass, flags.adjusts})
    add(flag ? 1 : 0);
  return arguments;
}

runtime::QueuedCall Decoder::queue(std::span<const StepRow> rows, bool logits) {
  Sizes sizes;
  runtime::QueuedCall call =
      runner_.call(arguments_for(rows, sizes), gpu::Heap::Download, logits ? 0 : 1);
  for (const StepRow& row : rows) {
    context_.advance(row.header.slot, std::ssize(row.tokens));
    computed_ += std::ssize(row.tokens);
  }
  return call;
}

void Decoder::wait(const runtime::QueuedCall& call) {
  gpu_.stream().wait(call.ticket);
  if (call.status) call.status->throw_if_failed();
}

std::int64_t Decoder::token_of(const runtime::QueuedCall& call, int row) {
  std::int32_t token = 0;
  gpu::read(*call.outputs[0].resource, row * kWordBytes, reinterpret_cast<std::byte*>(&token),
            kWordBytes);
  return token;
}

Array Decoder::logits_of(const runtime::QueuedCall& call, int row) const {
  Array logits(DType::Float32, {model_.vocabulary});
  const std::int64_t bytes = std::ssize(logits.bytes());
  gpu::read(*call.outputs[1].resource, row * bytes, logits.bytes().data(), bytes);
  return logits;
}

std::vector<DispatchTime> Decoder::profile(std::int64_t position, std::int64_t tokens,
                                           int sequences) {
  constexpr int kRepeats = 9;
  const std::vector<std::int64_t> ids(tokens);
  std::vector<StepRow> rows;
  for (int slot = 0; slot < sequences; ++slot) {
    if (!context_.open(slot)) no_room("the state of {} sequences does not fit", sequences);
    context_.jump(slot, position);
    context_.make_room(slot, tokens, [] { return false; });
    context_.advance(slot, tokens);
    rows.push_back({{.position = static_cast<std::int32_t>(position), .slot = slot}, ids});
  }
  Sizes sizes;
  return runner_.profile(arguments_for(rows, sizes), kRepeats);
}

}  // namespace pumice::llm
