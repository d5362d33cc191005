#pragma once

#include "llm/context.h"
#include "llm/sequence.h"

namespace pumice::llm {

/// Knows which tokens each slot of the context holds, and finds a slot and a prefix for a sequence.
/// A slot keeps its tokens after its sequence has left, until it or its memory is needed.
class Slots {
 public:
  struct Slot {
    TokenIds tokens;  ///< whose steps have been queued; the last may be kLatestToken
    std::weak_ptr<Sequence> holder;
    bool is_busy = false;     ///< its holder takes part in the present step
    std::int64_t length = 0;  ///< of the sequence for which it was computed
    std::uint64_t used = 0;   ///< when it last had a step
    std::uint64_t term = 0;   ///< changes whenever tokens are taken away
  };

  /// The tokens that a sequence need not compute, and the slot that has them.
  struct Prefix {
    int slot = 0;
    std::int64_t tokens = 0;
  };

  Slots(Context& context, std::int64_t size) : context_(context), slots_(size) {}

  Slot& operator[](int slot) { return slots_[slot]; }
  int size() const { return count(slots_); }

  /// A shorter prefix is not worth a copy of a page.
  static constexpr std::int64_t kLeastShared = 16;
  Prefix longest_prefix(const Sequence& sequence) const;
  /// False if all slots are busy.
  bool seat(const SequencePtr& sequence, Prefix prefix);
  /// Parts it from its holder, and forgets its tokens from `length` on, or earlier if it must.
  void vacate(int id, std::int64_t length = 0);
  /// Empties the slot that was used longest ago and is not busy. False if there is none.
  bool reclaim();

 private:
  std::int64_t prefix_in(int slot, const Sequence& sequence) const;
  /// Among those for which `suits` holds, or -1.
  int least_missed(const std::function<bool(int)>& suits) const;

  Context& context_;
  std::vector<Slot> slots_;
};

}  // namespace pumice::llm
