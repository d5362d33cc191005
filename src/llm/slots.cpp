#include "llm/slots.h"

#include <algorithm>

namespace pumice::llm {

std::int64_t Slots::prefix_in(int slot, const Sequence& sequence) const {
  if (!context_.are_alike(slots_[slot].length, std::ssize(sequence.tokens))) return 0;
  // The last token is computed in any case, for its logits.
  const auto earlier = std::span(sequence.tokens).first(sequence.tokens.size() - 1);
  return context_.reach(slot,
                        std::ranges::mismatch(earlier, slots_[slot].tokens).in1 - earlier.begin());
}

Slots::Prefix Slots::longest_prefix(const Sequence& sequence) const {
  Prefix best;
  const auto worth = [&](const Prefix& one) {
    const Slot& slot = slots_[one.slot];
    return std::tuple(one.tokens, !slot.is_busy, -std::ssize(slot.tokens));
  };
  for (int slot = 0; slot < size(); ++slot) {
    const Prefix one{slot, prefix_in(slot, sequence)};
    if (slot == 0 || worth(one) > worth(best)) best = one;
  }
  return size() == 1 || best.tokens >= kLeastShared ? best : Prefix{};
}

int Slots::least_missed(const std::function<bool(int)>& suits) const {
  const auto worth = [&](int id) {
    const Slot& slot = slots_[id];
    return std::tuple(!slot.holder.expired(), slot.tokens.empty() ? 0 : slot.used);
  };
  int least = -1;
  for (int id = 0; id < size(); ++id)
    if (!slots_[id].is_busy && (least < 0 || worth(id) < worth(least)) && suits(id)) least = id;
  return least;
}

bool Slots::seat(const SequencePtr& sequence, Prefix prefix) {
  // The next turn of a chat takes the place of the last.
  const Slot& donor = slots_[prefix.slot];
  const bool goes_on = prefix.tokens > 0 && donor.holder.expired() &&
                       std::ssize(donor.tokens) - prefix.tokens <= ir::kPageRows;
  const int id = goes_on ? prefix.slot : least_missed([&](int one) { return context_.open(one); });
  if (id < 0) return false;
  Slot& slot = slots_[id];
  vacate(id, id == prefix.slot ? prefix.tokens : 0);
  if (id != prefix.slot && prefix.tokens > 0) {
    const std::int64_t shared = context_.fork(prefix.slot, id, prefix.tokens);
    slot.tokens.assign(donor.tokens.begin(), donor.tokens.begin() + shared);
  }
  slot.holder = sequence;
  slot.is_busy = true;
  slot.length = std::ssize(sequence->tokens);
  sequence->slot = id;
  if (slot.length == sequence->request.header.prompt) sequence->cached = std::ssize(slot.tokens);
  return true;
}

void Slots::vacate(int id, std::int64_t length) {
  Slot& slot = slots_[id];
  if (const SequencePtr holder = std::exchange(slot.holder, {}).lock()) holder->slot = -1;
  slot.is_busy = false;
  const std::int64_t kept = context_.rewind(id, length);
  if (kept < std::ssize(slot.tokens)) ++slot.term;
  slot.tokens.resize(kept);
}

bool Slots::reclaim() {
  const int id = least_missed([&](int one) { return !slots_[one].tokens.empty(); });
  if (id >= 0) vacate(id);
  return id >= 0;
}

}  // namespace pumice::llm
