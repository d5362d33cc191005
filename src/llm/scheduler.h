#pragma once

#include <deque>

#include "llm/decoder.h"
#include "llm/slots.h"

namespace pumice::llm {

/// Continuous batching: decides which sequences each step has, and keeps the GPU a step ahead of
/// the host. One thread at a time may use it.
class Scheduler {
 public:
  explicit Scheduler(Decoder& decoder);

  /// Finishes a step, unless there is nothing to do for `wanted`. Those that have a slot keep it,
  /// and the others get one in their order. Sequences that are left out may lose theirs.
  void step(std::span<const SequencePtr> wanted, const std::function<void()>& poll);
  /// Empties all slots.
  void reset();

 private:
  using Sequences = std::vector<SequencePtr>;

  /// A step that has been queued and not read.
  struct Flight {
    struct Row {
      int slot = 0;
      std::uint64_t term = 0;
      std::size_t start = 0;
      std::size_t end = 0;
      std::weak_ptr<Sequence> sequence;
      bool chooses = false;  ///< its token is the sequence's next
      bool is_void = false;  ///< it goes on from a step that failed
    };
    runtime::QueuedCall call;
    std::vector<Row> rows;
  };

  void note_busy_slots(std::span<const SequencePtr> wanted);
  /// The tokens of a sequence with a slot that are not queued yet.
  std::size_t remaining(const Sequence& sequence);
  bool is_unfinished(const Slots::Prefix& prefix) const;
  /// Returns those that have a slot and more to do.
  Sequences admit(std::span<const SequencePtr> wanted);
  Sequences choose(const Sequences& seated);
  /// Whether anything has changed.
  bool queue_next(std::span<const SequencePtr> wanted);
  void queue(const Sequences& sequences);
  void give_way(const Sequences& sequences, const Sequences& seated, bool lacks_memory);
  void finish();
  void recover(const Flight& failed);

  Decoder& decoder_;
  Context& context_;
  Slots slots_;
  std::deque<Flight> flights_;
  std::uint64_t steps_ = 0;
  std::int64_t filled_ = 0;  ///< tokens of prompts since the last step of the whole batch
  std::size_t room_;         ///< for sequences; it is less than the slots while memory is short
};

}  // namespace pumice::llm
