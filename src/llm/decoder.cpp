#include "llm/decoder.h"

#include <algorithm>
#include <cstring>

#include "runtime/transfer.h"

namespace pumice::llm {
namespace {

constexpr std::int64_t kWordBytes = 4;

/// `length` must outlive the arguments.
std::vector<runtime::CallInput> arguments_for(const gpu::Slice& words, const std::int64_t& length,
                                              std::span<const std::int64_t> spans,
                                              const StepHeader& settings) {
  std::vector<runtime::CallInput> arguments{{{DType::Int32, {&length, 1}}, words}};
  for (const std::int64_t span : spans) arguments.push_back({{DType::Int64, {}, span}});
  for (const bool flag : settings.flags()) arguments.push_back({{DType::Int64, {}, flag ? 1 : 0}});
  return arguments;
}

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

void Decoder::truncate(std::size_t length) {
  cached_.resize(context_.rewind(static_cast<std::int64_t>(std::min(length, cached_.size()))));
  ahead_.reset();
}

gpu::Slice Decoder::stage_step(StepHeader header, std::size_t position, Tokens tokens) {
  header.position = static_cast<std::int32_t>(position);
  std::vector<std::int32_t> words(kHeaderWords);
  std::memcpy(words.data(), &header, sizeof header);
  for (const std::int64_t token : tokens) words.push_back(static_cast<std::int32_t>(token));
  return runtime::stage(gpu_, std::as_bytes(std::span(words)));
}

runtime::QueuedCall Decoder::queue(const gpu::Slice& words, const StepHeader& settings,
                                   bool logits) {
  const std::int64_t length = words.bytes / kWordBytes;
  const std::vector<std::int64_t> spans = context_.make_room(length - kHeaderWords);
  runtime::QueuedCall call = runner_.call(arguments_for(words, length, spans, settings),
                                          gpu::Heap::Download, logits ? 0 : 1);
  context_.advance(length - kHeaderWords);
  if (call.status) unfinished_.emplace_back(call.status, cached_.size());
  computed_ += length - kHeaderWords;
  return call;
}

void Decoder::finish(const runtime::QueuedCall& call, const Poll& poll) {
  if (poll) poll();
  try {
    gpu_.stream().wait(call.ticket);
    if (call.status) call.status->throw_if_failed();
  } catch (const Error&) {
    truncate(0);
    throw;
  }
  std::erase_if(unfinished_, [&](const auto& step) { return step.first == call.status; });
}

void Decoder::drop_failed_steps() {
  for (const auto& [status, position] : unfinished_) {
    if (position >= cached_.size()) continue;
    gpu_.stream().wait(status->ticket);
    if (status->code() != 0) truncate(position);
  }
  unfinished_.clear();
}

runtime::QueuedCall Decoder::start(Tokens tokens, const StepHeader& settings, bool logits,
                                   const Poll& poll) {
  // The last token is computed in any case, for its logits.
  const Tokens earlier = tokens.first(tokens.size() - 1);
  const bool alike =
      context_.are_alike(std::exchange(sequence_length_, std::ssize(tokens)), std::ssize(tokens));
  truncate(alike ? std::ranges::mismatch(earlier, cached_).in1 - earlier.begin() : 0);
  drop_failed_steps();
  std::optional<runtime::QueuedCall> before;
  for (;;) {
    const Tokens rest = tokens.subspan(cached_.size());
    const Tokens chunk = rest.first(std::min<std::size_t>(rest.size(), model_.most_tokens));
    const bool last = chunk.size() == rest.size();
    const StepHeader header =
        last ? settings : StepHeader{.prompt = static_cast<std::int32_t>(tokens.size())};
    // The next prompt of a chat tends to differ shortly before this one's end, or after it.
    const bool is_prompt = std::ssize(tokens) == settings.prompt;
    if (last && is_prompt) context_.take_snapshot();
    runtime::QueuedCall call =
        queue(stage_step(header, cached_.size(), chunk), header, logits && last);
    cached_.insert(cached_.end(), chunk.begin(), chunk.end());
    if (last && is_prompt) context_.take_snapshot();
    if (before) finish(*before, poll);
    if (last) return call;
    before = std::move(call);
  }
}

std::int64_t Decoder::next(Tokens tokens, const StepHeader& settings, bool ahead,
                           const Poll& poll) {
  const bool foreseen = ahead_ && settings == settings_ && std::ranges::equal(tokens, cached_);
  const runtime::QueuedCall call =
      foreseen ? *std::exchange(ahead_, std::nullopt) : start(tokens, settings, false, poll);
  std::optional<runtime::QueuedCall> following;
  // A cache that must grow may not fit, which is for the next call to tell.
  if (ahead && context_.has_room() && context_.are_alike(sequence_length_, std::ssize(tokens) + 1))
    following = queue(call.outputs[0], settings, false);
  finish(call, poll);
  std::int32_t token = 0;
  gpu::read(*call.outputs[0].resource, sizeof(StepHeader), reinterpret_cast<std::byte*>(&token),
            kWordBytes);
  if (following) cached_.push_back(token);
  ahead_ = std::move(following);
  settings_ = settings;
  return token;
}

Array Decoder::logits(Tokens tokens, const Poll& poll) {
  const runtime::QueuedCall call =
      start(tokens, {.prompt = static_cast<std::int32_t>(tokens.size())}, true, poll);
  finish(call, poll);
  Array logits(DType::Float32, {model_.vocabulary});
  gpu::read(*call.outputs[1].resource, 0, logits.bytes().data(), call.outputs[1].bytes);
  return logits;
}

std::vector<DispatchTime> Decoder::profile(std::int64_t position, std::int64_t tokens) {
  constexpr int kRepeats = 9;
  if (tokens < 1 || tokens > model_.most_tokens || position < 0 ||
      position > model_.max_length - tokens) {
    fail("a step has from 1 to {} tokens, and ends within {}", model_.most_tokens,
         model_.max_length);
  }
  truncate(0);
  context_.jump(position);
  const gpu::Slice words = stage_step({}, position, std::vector<std::int64_t>(tokens));
  const std::int64_t length = words.bytes / kWordBytes;
  const std::vector<std::int64_t> spans = context_.make_room(tokens);
  context_.advance(tokens);
  return runner_.profile(arguments_for(words, length, spans, {}), kRepeats);
}

}  // namespace pumice::llm
