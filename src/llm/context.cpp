#include "llm/context.h"

#include <algorithm>

#include "runtime/transfer.h"

namespace pumice::llm {
namespace {

/// Lengths are multiples of this, so that few steps need a new recording.
constexpr std::int64_t kLengthUnit = 256;
constexpr std::size_t kMostSnapshots = 4;

}  // namespace

Context::Context(runtime::Instance& instance, runtime::Runner& runner, const Step& step)
    : instance_(instance), runner_(runner), step_(step) {
  // Masked rows may be read, and must be finite.
  for (const Cache& cache : step.memory.caches)
    runtime::zero(instance.gpu(), instance.state(cache.name));
  for (const std::string& name : step.memory.summaries)
    runtime::zero(instance.gpu(), instance.state(name));
  grow(std::min(kLengthUnit, step.max_length));
}

const compile::Setup::State& Context::state(const std::string& name) const {
  return instance_.module().setup.states.at(name);
}

void Context::grow(std::int64_t rows) {
  bool moved = false;
  for (const Cache& cache : step_.memory.caches) {
    const std::int64_t bytes = state(cache.name).bytes / cache.rows * std::min(rows, cache.rows);
    if (bytes <= instance_.state(cache.name).bytes) continue;
    // The old memory of each cache can then go before the next needs more.
    if (!std::exchange(moved, true)) runner_.forget_recordings();
    with_context([&] { return fmt::format("the cache for {} tokens does not fit", rows); },
                 [&] { instance_.grow(cache.name, bytes); });
  }
  capacity_ = rows;
}

std::vector<std::int64_t> Context::make_room(std::int64_t tokens) {
  const std::int64_t length = std::min(round_up(position_ + tokens, kLengthUnit), step_.max_length);
  if (length > capacity_) {
    const std::int64_t ample =
        std::min(round_up(length + length / 4, kLengthUnit), step_.max_length);
    std::int64_t more = 0;
    for (const Cache& cache : step_.memory.caches) {
      more += state(cache.name).bytes / cache.rows *
              (std::min(ample, cache.rows) - std::min(capacity_, cache.rows));
    }
    const bool has_room = instance_.gpu().memory().has_room(2 * more);
    if (!has_room) snapshots_.clear();
    grow(has_room ? ample : length);
  }
  std::vector<std::int64_t> lengths;
  for (const std::int64_t window : step_.windows) {
    const bool slides = window != 0 && window < length;
    lengths.push_back(slides ? std::clamp<std::int64_t>(window - 1 + tokens, 2, length) : length);
  }
  return lengths;
}

void Context::advance(std::int64_t tokens) {
  position_ += tokens;
  furthest_ = std::max(furthest_, position_);
}

std::int64_t Context::summary_bytes() const {
  std::int64_t bytes = 0;
  for (const std::string& name : step_.memory.summaries) bytes += instance_.state(name).bytes;
  return bytes;
}

void Context::copy_summaries(const gpu::ResourcePtr& snapshot, bool back) {
  std::int64_t offset = 0;
  for (const std::string& name : step_.memory.summaries) {
    const gpu::Slice present = instance_.state(name);
    const gpu::Slice kept{snapshot, offset, present.bytes};
    instance_.gpu().stream().copy(back ? kept : present, back ? present : kept);
    offset += present.bytes;
  }
}

void Context::take_snapshot() {
  const std::int64_t bytes = summary_bytes();
  if (bytes == 0 || position_ == 0 ||
      (!snapshots_.empty() && snapshots_.back().position == position_))
    return;
  gpu::Gpu& gpu = instance_.gpu();
  gpu::ResourcePtr memory;
  if (snapshots_.size() < kMostSnapshots && bytes <= gpu.caps().allocation_bytes &&
      gpu.memory().has_room(4 * bytes)) {
    memory = gpu.memory().pooled(Region{bytes});
  } else if (!snapshots_.empty()) {
    memory = std::move(snapshots_.front().summaries);
    snapshots_.pop_front();
  } else {
    return;
  }
  copy_summaries(memory, false);
  snapshots_.push_back({position_, std::move(memory)});
}

std::int64_t Context::rewind(std::int64_t position) {
  if (position >= position_) return position_;
  const Memory& memory = step_.memory;
  std::erase_if(snapshots_, [&](const Snapshot& one) { return one.position > position; });
  if (!memory.summaries.empty()) position = snapshots_.empty() ? 0 : snapshots_.back().position;
  const auto has_lost_keys = [&](const Cache& cache) {
    return cache.is_ring && furthest_ > cache.rows && position < furthest_ - kMostTokens;
  };
  if (std::ranges::any_of(memory.caches, has_lost_keys)) position = 0;
  if (position == 0) {
    snapshots_.clear();
    furthest_ = 0;
    for (const std::string& name : memory.summaries)
      runtime::zero(instance_.gpu(), instance_.state(name));
  } else if (!memory.summaries.empty()) {
    copy_summaries(snapshots_.back().summaries, true);
  }
  return position_ = position;
}

bool Context::are_alike(std::int64_t length, std::int64_t other) const {
  return std::ranges::all_of(step_.memory.turning_points, [&](std::int64_t point) {
    return (length > point) == (other > point);
  });
}

std::int64_t Context::bytes() const {
  std::int64_t total = 0;
  const auto add = [&](const std::string& name) {
    total += std::min(state(name).bytes, instance_.state(name).bytes);
  };
  for (const Cache& cache : step_.memory.caches) add(cache.name);
  std::ranges::for_each(step_.memory.summaries, add);
  return total + std::ssize(snapshots_) * summary_bytes();
}

}  // namespace pumice::llm
