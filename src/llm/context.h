#pragma once

#include <deque>

#include "llm/pages.h"
#include "llm/step.h"

namespace pumice::llm {

/// Looks after a model's memory of the tokens so far. It has a slot for each sequence of a batch,
/// which can grow, go back to an earlier position, and start from what another has.
class Context {
 public:
  Context(runtime::Instance& instance, runtime::Runner& runner, const Step& step);

  /// Before a step of `tokens` tokens that goes on from the slot's last. `reclaim` is as in
  /// PagePool.
  void make_room(int slot, std::int64_t tokens, const std::function<bool()>& reclaim);
  /// What the caches are read along in a step whose longest sequence ends there.
  std::int64_t length_for(std::int64_t end) const;
  void add_page_tables(int slot, std::int64_t length, std::vector<std::int32_t>& words) const;
  /// Notes that step, once it is queued.
  void advance(int slot, std::int64_t tokens);

  /// The latest position up to `position` that the slot can go back to.
  std::int64_t reach(int slot, std::int64_t position) const;
  /// Goes there, and returns it.
  std::int64_t rewind(int slot, std::int64_t position);
  /// The same in the empty slot `to`, which shares the pages until one of the two writes to them.
  std::int64_t fork(int from, int to, std::int64_t position);
  /// Makes the present position one to which the slot can go back, if there is room for that.
  void take_snapshot(int slot);
  /// Goes to a position with whatever the memory holds, as for timing a step there.
  void jump(int slot, std::int64_t position);
  void zero_free_pages();

  /// Whether the slot has memory for its state, which it gets here if there is room.
  bool open(int slot);
  /// Whether sequences of the two lengths are computed in the same way.
  bool are_alike(std::int64_t length, std::int64_t other) const;
  std::int64_t bytes() const;

 private:
  struct Snapshot {
    std::int64_t position = 0;
    gpu::ResourcePtr summaries;
  };
  struct Slot {
    std::int64_t position = 0;
    std::int64_t furthest = 0;              ///< since the last start from the beginning
    std::vector<std::vector<Page>> tables;  ///< by group
    std::deque<Snapshot> snapshots;         ///< by position
  };

  gpu::Slice state_of(int slot, const std::string& name) const;
  void grow_summaries(int slots);
  void copy_summaries(int slot, const gpu::ResourcePtr& snapshot, bool back);
  bool drop_snapshots();

  runtime::Instance& instance_;
  runtime::Runner& runner_;
  const Step& step_;
  std::int64_t page_rows_;
  std::int64_t summary_bytes_ = 0;  ///< of one slot
  int open_slots_ = 0;
  std::deque<PagePool> pools_;  ///< by group
  std::vector<Slot> slots_;
};

}  // namespace pumice::llm
