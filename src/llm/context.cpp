#include "llm/context.h"

#include <algorithm>

#include "runtime/transfer.h"

namespace pumice::llm {
namespace {

/// Lengths are multiples of this, so that few steps need a new recording.
constexpr std::int64_t kLengthUnit = 256;

}  // namespace

Context::Context(runtime::Instance& instance, runtime::Runner& runner, const Step& step)
    : instance_(instance),
      runner_(runner),
      step_(step),
      page_rows_(step.max_batch > 1 ? ir::kPageRows : kLengthUnit),
      slots_(step.max_batch) {
  for (const CacheGroup& group : step.memory.groups)
    pools_.emplace_back(instance, runner, group, page_rows_);
  for (Slot& slot : slots_) slot.tables.resize(pools_.size());
  for (const std::string& name : step.memory.summaries) {
    summary_bytes_ += state_of(0, name).bytes;
    runtime::zero(instance.gpu(), instance.state(name));
  }
  grow_summaries(1);
}

gpu::Slice Context::state_of(int slot, const std::string& name) const {
  const gpu::Slice all = instance_.state(name);
  const std::int64_t bytes = instance_.module().setup.states.at(name).bytes / step_.max_batch;
  return {all.resource, all.offset + slot * bytes, bytes};
}

void Context::grow_summaries(int slots) {
  if (summary_bytes_ > 0) runner_.forget_recordings();
  for (const std::string& name : step_.memory.summaries)
    instance_.grow(name, slots * state_of(0, name).bytes);
  open_slots_ = slots;
}

bool Context::open(int slot) {
  for (const int slots : {std::min(2 * slot, count(slots_)), slot + 1}) {
    const std::int64_t more = (slots - open_slots_) * summary_bytes_;
    if (slot >= open_slots_ && (more == 0 || instance_.gpu().memory().has_room(2 * more)))
      grow_summaries(slots);
  }
  return slot < open_slots_;
}

bool Context::drop_snapshots() {
  bool any = false;
  for (Slot& slot : slots_) any |= !std::exchange(slot.snapshots, {}).empty();
  return any;
}

void Context::make_room(int slot, std::int64_t tokens, const std::function<bool()>& reclaim) {
  const std::int64_t position = slots_[slot].position;
  for (int i = 0; i < count(pools_); ++i) {
    const std::int64_t rows = step_.memory.groups[i].rows;
    std::vector<Page>& table = slots_[slot].tables[i];
    std::set<std::int64_t> shared;
    for (std::int64_t at = position; at < position + tokens; ++at) {
      const std::int64_t page = at % rows / page_rows_;
      if (page < std::ssize(table) && table[page].use_count() > 1) shared.insert(page);
    }
    const std::int64_t pages = ceil_div(std::min(position + tokens, rows), page_rows_);
    const auto needed = [&] {
      std::erase_if(shared, [&](std::int64_t page) { return table[page].use_count() == 1; });
      return std::max<std::int64_t>(pages - std::ssize(table), 0) + std::ssize(shared);
    };
    pools_[i].reserve(needed, [&] { return reclaim() || drop_snapshots(); });
    for (const std::int64_t page : shared) table[page] = pools_[i].copy(table[page]);
    while (std::ssize(table) < pages) table.push_back(pools_[i].take());
  }
}

std::int64_t Context::length_for(std::int64_t end) const {
  return std::min(round_up(end, kLengthUnit), step_.max_length);
}

void Context::add_page_tables(int slot, std::int64_t length,
                              std::vector<std::int32_t>& words) const {
  if (step_.max_batch == 1) return;
  for (int i = 0; i < count(pools_); ++i) {
    const CacheGroup& group = step_.memory.groups[i];
    const std::vector<Page>& table = slots_[slot].tables[i];
    // Beyond its end a sequence may read, but only its own rows.
    for (std::int64_t row = 0; row < (group.window == 0 ? length : group.rows); row += page_rows_) {
      const Page& page = table[std::min<std::int64_t>(row / page_rows_, std::ssize(table) - 1)];
      words.push_back(static_cast<std::int32_t>(*page * page_rows_));
    }
  }
}

void Context::advance(int slot, std::int64_t tokens) { jump(slot, slots_[slot].position + tokens); }

void Context::jump(int slot, std::int64_t position) {
  slots_[slot].position = position;
  slots_[slot].furthest = std::max(slots_[slot].furthest, position);
}

void Context::copy_summaries(int slot, const gpu::ResourcePtr& snapshot, bool back) {
  std::int64_t offset = 0;
  for (const std::string& name : step_.memory.summaries) {
    const gpu::Slice present = state_of(slot, name);
    const gpu::Slice kept{snapshot, offset, present.bytes};
    instance_.gpu().stream().copy(back ? kept : present, back ? present : kept);
    offset += present.bytes;
  }
}

void Context::take_snapshot(int slot) {
  const std::size_t most = step_.max_batch > 1 ? 2 : 4;
  const std::int64_t position = slots_[slot].position;
  std::deque<Snapshot>& snapshots = slots_[slot].snapshots;
  if (summary_bytes_ == 0 || position == 0 ||
      (!snapshots.empty() && snapshots.back().position == position))
    return;
  gpu::Gpu& gpu = instance_.gpu();
  const bool has_room =
      summary_bytes_ <= gpu.caps().allocation_bytes && gpu.memory().has_room(4 * summary_bytes_);
  gpu::ResourcePtr memory;
  if (!snapshots.empty() && (snapshots.size() == most || !has_room)) {
    memory = std::move(snapshots.front().summaries);
    snapshots.pop_front();
  }
  const auto shares_it = [&](const Slot& other) {
    return std::ranges::count(other.snapshots, memory, &Snapshot::summaries) != 0;
  };
  if (!memory || std::ranges::any_of(slots_, shares_it)) {
    if (!has_room) return;
    memory = gpu.memory().pooled(Region{summary_bytes_});
  }
  copy_summaries(slot, memory, false);
  snapshots.push_back({position, std::move(memory)});
}

std::int64_t Context::reach(int slot, std::int64_t position) const {
  const Slot& own = slots_[slot];
  if (position >= own.position) return own.position;
  if (summary_bytes_ > 0) {
    const auto after = std::ranges::upper_bound(own.snapshots, position, {}, &Snapshot::position);
    position = after == own.snapshots.begin() ? 0 : std::prev(after)->position;
  }
  const auto has_lost_keys = [&](const CacheGroup& group) {
    return group.is_ring && own.furthest > group.rows && position < own.furthest - kMostTokens;
  };
  return std::ranges::any_of(step_.memory.groups, has_lost_keys) ? 0 : position;
}

std::int64_t Context::rewind(int slot, std::int64_t position) {
  Slot& own = slots_[slot];
  position = reach(slot, position);
  const bool moves = position < own.position;
  own.position = position;
  std::erase_if(own.snapshots, [&](const Snapshot& one) { return one.position > position; });
  if (position == 0) own.furthest = 0;
  for (int i = 0; i < count(pools_); ++i)
    if (own.furthest <= step_.memory.groups[i].rows)
      own.tables[i].resize(ceil_div(position, page_rows_));
  if (moves && position == 0)
    for (const std::string& name : step_.memory.summaries)
      runtime::zero(instance_.gpu(), state_of(slot, name));
  else if (moves && summary_bytes_ > 0)
    copy_summaries(slot, own.snapshots.back().summaries, true);
  return position;
}

std::int64_t Context::fork(int from, int to, std::int64_t position) {
  gpu::Stream& stream = instance_.gpu().stream();
  slots_[to] = slots_[from];
  stream.copy(state_of(from, kHistory), state_of(to, kHistory));
  for (const std::string& name : step_.memory.summaries)
    if (position >= slots_[from].position) stream.copy(state_of(from, name), state_of(to, name));
  return rewind(to, position);
}

void Context::zero_free_pages() {
  for (PagePool& pool : pools_) pool.zero_free_pages();
}

bool Context::are_alike(std::int64_t length, std::int64_t other) const {
  return std::ranges::all_of(step_.memory.turning_points, [&](std::int64_t point) {
    return (length > point) == (other > point);
  });
}

std::int64_t Context::bytes() const {
  std::set<gpu::ResourcePtr> snapshots;
  for (const Slot& slot : slots_)
    for (const Snapshot& snapshot : slot.snapshots) snapshots.insert(snapshot.summaries);
  std::int64_t total = (open_slots_ + std::ssize(snapshots)) * summary_bytes_;
  for (const PagePool& pool : pools_) total += pool.bytes();
  return total;
}

}  // namespace pumice::llm
