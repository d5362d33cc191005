#include "runtime/decoder.h"

#include <algorithm>
#include <cstring>

#include "runtime/transfer.h"

namespace pumice::runtime {
namespace {

constexpr std::int64_t kWordBytes = 4;

/// `length` must outlive the arguments.
std::vector<Argument> arguments_for(const gpu::Slice& words, const std::int64_t& length,
                                    const ops::StepHeader& settings) {
  const bool draws = settings.temperature > 0;
  std::vector<Argument> arguments{{{DType::Int32, {&length, 1}}, words}};
  for (const bool flag : {draws, draws && settings.top_k > 0, draws && settings.top_p < 1})
    arguments.push_back({{DType::Int64, {}, flag ? 1 : 0}});
  return arguments;
}

}  // namespace

Decoder::Decoder(gpu::Gpu& gpu, ops::Decoder model, const Options& options)
    : gpu_(gpu), model_(std::move(model)), engine_(gpu, std::exchange(model_.step, {}), options) {}

void Decoder::truncate(std::size_t length) {
  cached_.resize(std::min(length, cached_.size()));
  ahead_.reset();
}

gpu::Slice Decoder::stage_step(ops::StepHeader header, std::size_t position, Tokens tokens) {
  header.position = static_cast<std::int32_t>(position);
  std::vector<std::int32_t> words(ops::kHeaderWords);
  std::memcpy(words.data(), &header, sizeof header);
  for (const std::int64_t token : tokens) words.push_back(static_cast<std::int32_t>(token));
  return stage(gpu_, std::as_bytes(std::span(words)));
}

Call Decoder::queue(const gpu::Slice& words, const ops::StepHeader& settings, bool logits) {
  const std::int64_t length = words.bytes / kWordBytes;
  Call call =
      engine_.call(arguments_for(words, length, settings), gpu::Heap::Download, logits ? 0 : 1);
  if (call.status) unfinished_.emplace_back(call.status, cached_.size());
  computed_ += length - ops::kHeaderWords;
  return call;
}

void Decoder::finish(const Call& call, const Poll& poll) {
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

Call Decoder::start(Tokens tokens, const ops::StepHeader& settings, bool logits, const Poll& poll) {
  // The last token is computed in any case, for its logits.
  const Tokens earlier = tokens.first(tokens.size() - 1);
  truncate(std::ranges::mismatch(earlier, cached_).in1 - earlier.begin());
  drop_failed_steps();
  std::optional<Call> before;
  for (;;) {
    const Tokens rest = tokens.subspan(cached_.size());
    const Tokens chunk = rest.first(std::min<std::size_t>(rest.size(), model_.most_tokens));
    const bool last = chunk.size() == rest.size();
    const ops::StepHeader header = last ? settings : ops::StepHeader{};
    Call call = queue(stage_step(header, cached_.size(), chunk), header, logits && last);
    cached_.insert(cached_.end(), chunk.begin(), chunk.end());
    if (before) finish(*before, poll);
    if (last) return call;
    before = std::move(call);
  }
}

std::int64_t Decoder::next(Tokens tokens, const ops::StepHeader& settings, bool ahead,
                           const Poll& poll) {
  const bool foreseen = ahead_ && settings == settings_ && std::ranges::equal(tokens, cached_);
  const Call call =
      foreseen ? *std::exchange(ahead_, std::nullopt) : start(tokens, settings, false, poll);
  std::optional<Call> following;
  if (ahead) following = queue(call.outputs[0], settings, false);
  finish(call, poll);
  std::int32_t token = 0;
  gpu::read(*call.outputs[0].resource, sizeof(ops::StepHeader),
            reinterpret_cast<std::byte*>(&token), kWordBytes);
  if (following) cached_.push_back(token);
  ahead_ = std::move(following);
  settings_ = settings;
  return token;
}

Array Decoder::logits(Tokens tokens, const Poll& poll) {
  const Call call = start(tokens, {}, true, poll);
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
  truncate(position);
  const gpu::Slice words = stage_step({}, position, std::vector<std::int64_t>(tokens));
  const std::int64_t length = words.bytes / kWordBytes;
  return engine_.profile(arguments_for(words, length, {}), kRepeats);
}

}  // namespace pumice::runtime
