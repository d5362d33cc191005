#include "llm/scheduler.h"

#include <algorithm>

namespace pumice::llm {
namespace {

constexpr std::size_t kMostFlights = 2;
/// However short a prompt is, its step takes about as long as one of so many tokens.
constexpr std::int64_t kLeastCost = 64;

bool needs_logits(const SequencePtr& sequence) {
  return sequence->request.logprobs || sequence->request.keeps_logits;
}

std::int64_t common_length(const TokenIds& a, const TokenIds& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

Scheduler::Scheduler(Decoder& decoder)
    : decoder_(decoder),
      context_(decoder.context()),
      slots_(context_, decoder.model().max_batch),
      room_(slots_.size()) {}

void Scheduler::reset() {
  for (int slot = 0; slot < slots_.size(); ++slot) slots_.vacate(slot);
}

void Scheduler::step(std::span<const SequencePtr> wanted, const std::function<void()>& poll) {
  while (flights_.size() < kMostFlights && queue_next(wanted)) {
  }
  if (flights_.empty()) return;
  if (poll) poll();
  finish();
  while (flights_.empty() && queue_next(wanted)) {
  }
}

void Scheduler::note_busy_slots(std::span<const SequencePtr> wanted) {
  for (int id = 0; id < slots_.size(); ++id) {
    Slots::Slot& slot = slots_[id];
    const SequencePtr holder = slot.holder.lock();
    if (holder && holder->outbox.has_ended()) {
      holder->slot = -1;
      slot.holder.reset();
    }
    const bool is_wanted = !slot.holder.expired() && std::ranges::count(wanted, holder) != 0;
    if (slot.is_busy && !is_wanted) room_ = slots_.size();
    slot.is_busy = is_wanted;
  }
}

std::size_t Scheduler::remaining(const Sequence& sequence) {
  return sequence.length() - slots_[sequence.slot].tokens.size();
}

bool Scheduler::is_unfinished(const Slots::Prefix& prefix) const {
  return std::ranges::any_of(flights_, [&](const Flight& flight) {
    return std::ranges::any_of(flight.rows, [&](const Flight::Row& row) {
      return row.slot == prefix.slot && std::cmp_less(row.start, prefix.tokens);
    });
  });
}

Scheduler::Sequences Scheduler::admit(std::span<const SequencePtr> wanted) {
  note_busy_slots(wanted);
  Sequences seated;
  for (const SequencePtr& one : wanted) {
    if (one->slot < 0 || std::ranges::count(seated, one) != 0) continue;
    // A sequence that passes a turning point is computed again.
    if (context_.are_alike(slots_[one->slot].length, static_cast<std::int64_t>(one->length())))
      seated.push_back(one);
    else
      slots_.vacate(one->slot);
  }
  std::size_t taken = seated.size();
  for (const SequencePtr& one : wanted) {
    if (taken >= room_) break;
    if (one->slot >= 0 || one->outbox.has_ended()) continue;
    ++taken;
    if (one->pending > 0) continue;
    // It waits for a prefix that is on its way.
    const Slots::Prefix prefix = slots_.longest_prefix(*one);
    const auto will_have_more = [&](const SequencePtr& other) {
      return remaining(*other) > 1 &&
             common_length(one->tokens, other->tokens) > prefix.tokens + Slots::kLeastShared;
    };
    if (is_unfinished(prefix) || std::ranges::any_of(seated, will_have_more)) continue;
    if (slots_.seat(one, prefix)) seated.push_back(one);
  }
  std::erase_if(seated, [](const SequencePtr& one) { return one->length() == one->request.end; });
  return seated;
}

Scheduler::Sequences Scheduler::choose(const Sequences& seated) {
  const auto most_tokens = static_cast<std::size_t>(decoder_.model().most_tokens);
  Sequences batch;
  SequencePtr prompt;
  bool waits = false;
  for (const SequencePtr& one : seated) {
    const std::size_t left = remaining(*one);
    // A short prompt goes before a long one that came earlier.
    if (left > 1 && (!prompt || (left <= most_tokens && remaining(*prompt) > most_tokens)))
      prompt = one;
    if (left > 1) continue;
    if (one->goes_alone) return {one};
    batch.push_back(one);
    waits |= one->request.allowed && one->pending > 0;
  }
  if (prompt && (batch.empty() || filled_ < kMostTokens)) return {prompt};
  return waits ? Sequences{} : batch;
}

bool Scheduler::queue_next(std::span<const SequencePtr> wanted) {
  const Sequences seated = admit(wanted);
  const Sequences sequences = choose(seated);
  if (sequences.empty()) return false;
  const Step& model = decoder_.model();
  for (const SequencePtr& one : sequences)
    if (std::cmp_less_equal(remaining(*one), model.most_tokens) &&
        !one->find_mask(model.vocabulary))
      return true;
  try {
    queue(sequences);
  } catch (const Error& error) {
    // The tokens that are on their way come first, and may end their sequences.
    if (!flights_.empty()) return false;
    give_way(sequences, seated, error.out_of_memory);
  }
  return true;
}

void Scheduler::give_way(const Sequences& sequences, const Sequences& seated, bool lacks_memory) {
  if (lacks_memory && slots_.reclaim()) return;
  if (lacks_memory && seated.size() > 1) {
    // The latest is computed again when another has left.
    slots_.vacate(seated.back()->slot);
    room_ = seated.size() - 1;
  } else if (sequences.size() > 1) {
    for (const SequencePtr& one : sequences) one->goes_alone = true;
  } else {
    sequences[0]->outbox.fail(std::current_exception());
  }
}

void Scheduler::queue(const Sequences& sequences) {
  const std::size_t left = remaining(*sequences[0]);
  const std::size_t tokens = std::min<std::size_t>(left, decoder_.model().most_tokens);
  const bool chooses = tokens == left;
  // The next prompt of a chat tends to differ shortly before this one's end, or after it.
  Sequences ending_prompts;
  std::ranges::copy_if(sequences, std::back_inserter(ending_prompts), [&](const SequencePtr& one) {
    return chooses && std::cmp_equal(one->length(), one->request.header.prompt);
  });
  std::vector<StepRow> rows;
  for (const SequencePtr& one : sequences) {
    context_.make_room(one->slot, static_cast<std::int64_t>(tokens),
                       [&] { return slots_.reclaim(); });
    const std::size_t position = slots_[one->slot].tokens.size();
    StepRow& row = rows.emplace_back(
        chooses ? one->request.header
                : StepHeader{.prompt = static_cast<std::int32_t>(one->tokens.size())},
        one->pending > 0 ? std::span(&kLatestToken, 1)
                         : std::span<const std::int64_t>(one->tokens).subspan(position, tokens),
        chooses && one->mask ? &*one->mask : nullptr);
    row.header.position = static_cast<std::int32_t>(position);
    row.header.slot = one->slot;
  }
  for (const SequencePtr& one : ending_prompts) context_.take_snapshot(one->slot);
  Flight& flight = flights_.emplace_back(
      decoder_.queue(rows, chooses && std::ranges::any_of(sequences, needs_logits)));
  ++steps_;
  filled_ = left > 1 ? filled_ + std::max(static_cast<std::int64_t>(tokens), kLeastCost) : 0;
  for (int i = 0; i < count(rows); ++i) {
    Slots::Slot& slot = slots_[sequences[i]->slot];
    const std::size_t start = slot.tokens.size();
    slot.tokens.insert(slot.tokens.end(), rows[i].tokens.begin(), rows[i].tokens.end());
    slot.used = steps_;
    flight.rows.push_back(
        {sequences[i]->slot, slot.term, start, start + tokens, sequences[i], chooses});
    sequences[i]->goes_alone = false;
    sequences[i]->pending += chooses ? 1 : 0;
  }
  for (const SequencePtr& one : ending_prompts) context_.take_snapshot(one->slot);
}

void Scheduler::finish() {
  try {
    decoder_.wait(flights_.front().call);
  } catch (const Error&) {
    const Flight failed = std::move(flights_.front());
    flights_.pop_front();
    return recover(failed);
  }
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  for (int i = 0; i < count(flight.rows); ++i) {
    const Flight::Row& row = flight.rows[i];
    if (!row.chooses) continue;
    const SequencePtr sequence = row.sequence.lock();
    if (sequence) --sequence->pending;
    if (row.is_void) continue;
    const std::int64_t token = Decoder::token_of(flight.call, i);
    Slots::Slot& slot = slots_[row.slot];
    if (slot.term == row.term && row.end < slot.tokens.size() &&
        slot.tokens[row.end] == kLatestToken)
      slot.tokens[row.end] = token;
    if (!sequence || sequence->outbox.has_ended()) continue;
    sequence->accept(token, needs_logits(sequence)
                                ? std::optional(decoder_.logits_of(flight.call, i))
                                : std::nullopt);
  }
}

/// A step does not tell for which of its sequences it failed, so each then has one of its own.
void Scheduler::recover(const Flight& failed) {
  for (const Flight::Row& row : failed.rows) {
    for (Flight& later : flights_)
      for (Flight::Row& other : later.rows) other.is_void |= other.slot == row.slot;
    const SequencePtr sequence = row.sequence.lock();
    if (sequence && row.chooses) --sequence->pending;
    if (sequence && failed.rows.size() == 1 && !row.is_void)
      sequence->outbox.fail(std::current_exception());
    if (sequence) sequence->goes_alone = true;
    slots_.vacate(row.slot);
  }
  context_.zero_free_pages();
}

}  // namespace pumice::llm
