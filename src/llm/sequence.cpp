#include "llm/sequence.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/error.h"

namespace pumice::llm {
namespace {

Logprobs logprobs_of(std::span<const float> logits, std::int64_t chosen, std::int64_t likeliest) {
  const float top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  const auto logprob = [&, all = top + std::log(total)](std::int64_t token) {
    return static_cast<float>(logits[token] - all);
  };
  std::vector<int> best(std::min<std::int64_t>(likeliest, std::ssize(logits)));
  std::ranges::partial_sort_copy(std::views::iota(0, count(logits)), best, [&](int a, int b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  Logprobs found{.chosen = logprob(chosen)};
  for (const int token : best) found.top.emplace_back(token, logprob(token));
  return found;
}

void check_mask(TokenMask& mask, std::int64_t vocabulary) {
  const std::int64_t words = ceil_div(vocabulary, 32);
  if (std::ssize(mask) < words)
    fail("the mask has {} words, but {} tokens take {}", mask.size(), vocabulary, words);
  mask.resize(words);
  mask.back() &= ~0U >> static_cast<unsigned>(32 * words - vocabulary);
  if (std::ranges::max(mask) == 0) fail("the mask allows no token");
}

}  // namespace

void Outbox::put(Token token, bool last) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  tokens_.push_back(std::move(token));
  ended_ = last;
}

void Outbox::fail(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (!ended_.exchange(true)) error_ = std::move(error);
}

void Outbox::close() {
  std::exception_ptr error;  // It may have a destructor that waits.
  const std::scoped_lock lock(mutex_);
  tokens_.clear();
  std::swap(error, error_);
  ended_ = true;
}

std::size_t Outbox::unread() const {
  const std::scoped_lock lock(mutex_);
  return tokens_.size();
}

std::optional<Outbox::Token> Outbox::take() {
  const std::scoped_lock lock(mutex_);
  if (tokens_.empty() && error_) std::rethrow_exception(error_);
  if (tokens_.empty()) return {};
  Token token = std::move(tokens_.front());
  tokens_.pop_front();
  return token;
}

bool Sequence::find_mask(std::int64_t vocabulary) {
  if (!request.allowed || std::exchange(knows_mask, true)) return true;
  try {
    const bool has_begun = std::ssize(tokens) > request.header.prompt;
    mask = request.allowed(has_begun ? std::optional(tokens.back()) : std::nullopt);
    if (mask) check_mask(*mask, vocabulary);
  } catch (...) {
    outbox.fail(std::current_exception());
  }
  return !outbox.has_ended();
}

void Sequence::accept(std::int64_t token, std::optional<Array> logits) {
  tokens.push_back(token);
  knows_mask = false;
  Outbox::Token made{token};
  if (request.logprobs)
    made.logprobs = logprobs_of(logits.value().as<float>(), token, *request.logprobs);
  if (request.keeps_logits) made.logits = std::move(logits);
  outbox.put(std::move(made),
             tokens.size() == request.end || std::ranges::count(request.stop_ids, token) != 0);
}

}  // namespace pumice::llm
