#pragma once

#include <pumice/language_model.h>

#include <atomic>
#include <deque>
#include <exception>
#include <mutex>

#include "llm/step.h"

namespace pumice::llm {

/// What is to be generated.
struct Request {
  StepHeader header;
  std::size_t end = 0;  ///< the most tokens that there will be, with the prompt
  TokenIds stop_ids = {};
  std::optional<std::int64_t> logprobs = {};
  bool keeps_logits = false;
  decltype(Generation::allowed) allowed = {};
};

/// What a sequence has generated and nobody has read. Threads may share it.
class Outbox {
 public:
  struct Token {
    std::int64_t id = 0;
    std::optional<Logprobs> logprobs = {};
    std::optional<Array> logits = {};
  };

  /// These two are ignored after the end.
  void put(Token token, bool last);
  void fail(std::exception_ptr error);
  /// Ends it, and drops what is unread.
  void close();

  bool has_ended() const { return ended_; }
  std::size_t unread() const;
  bool is_ready() const { return has_ended() || unread() > 0; }
  /// Once it is ready: a token, or nothing at the end, or the error.
  std::optional<Token> take();

 private:
  mutable std::mutex mutex_;
  std::deque<Token> tokens_;
  std::exception_ptr error_;
  std::atomic<bool> ended_ = false;
};

/// A generation. All but the outbox and `cached` is the scheduler's.
struct Sequence {
  Sequence(TokenIds prompt, Request wanted)
      : tokens(std::move(prompt)), request(std::move(wanted)) {}

  /// With the tokens that queued steps are choosing.
  std::size_t length() const { return tokens.size() + pending; }
  /// Asks for the mask of the next token, unless it has. False if the sequence fails by that.
  bool find_mask(std::int64_t vocabulary);
  /// Takes the token that a step chose. `logits` are needed only if the request asks for them.
  void accept(std::int64_t token, std::optional<Array> logits);

  TokenIds tokens;
  Request request;
  Outbox outbox;
  std::atomic<std::int64_t> cached = 0;

  int slot = -1;
  std::size_t pending = 0;
  bool goes_alone = false;  ///< in its next step, since it was in one that failed
  bool knows_mask = false;
  std::optional<TokenMask> mask;
};

using SequencePtr = std::shared_ptr<Sequence>;

}  // namespace pumice::llm
