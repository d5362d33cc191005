#pragma once

#include <deque>

#include "llm/step.h"
#include "runtime/runner.h"

namespace pumice::llm {

/// Looks after a model's memory of the tokens so far: it lets the caches grow, and goes back to an
/// earlier position where it can.
class Context {
 public:
  Context(runtime::Instance& instance, runtime::Runner& runner, const Step& step);

  /// Before a step of `tokens` tokens that goes on from the last. Returns its lengths, by window.
  std::vector<std::int64_t> make_room(std::int64_t tokens);
  /// Whether one more token needs no more memory.
  bool has_room() const { return position_ < capacity_; }
  /// Notes that step, once it is queued.
  void advance(std::int64_t tokens);
  /// Goes back to the latest position that it can, up to `position`, and returns that.
  std::int64_t rewind(std::int64_t position);
  /// Makes the present position one to which it can go back, if there is room for that.
  void take_snapshot();
  /// Goes to a position with whatever the memory holds, as for timing a step there.
  void jump(std::int64_t position) { position_ = position; }

  /// Whether sequences of the two lengths are computed in the same way.
  bool are_alike(std::int64_t length, std::int64_t other) const;
  std::int64_t bytes() const;

 private:
  struct Snapshot {
    std::int64_t position = 0;
    gpu::ResourcePtr summaries;
  };

  void grow(std::int64_t rows);
  void copy_summaries(const gpu::ResourcePtr& snapshot, bool back);
  std::int64_t summary_bytes() const;
  const compile::Setup::State& state(const std::string& name) const;

  runtime::Instance& instance_;
  runtime::Runner& runner_;
  const Step& step_;
  std::int64_t position_ = 0;
  std::int64_t furthest_ = 0;       ///< since the last start from the beginning
  std::int64_t capacity_ = 0;       ///< the positions for which the caches have room
  std::deque<Snapshot> snapshots_;  ///< by position
};

}  // namespace pumice::llm
