#include "vk/batch.h"

#include <algorithm>
#include <limits>

#include "vk/objects.h"

namespace pumice::gpu {
using Between = Commands::Between;

void check_usage(const Launch& launch) {
  auto descriptor = launch.pipeline->descriptors.begin();
  for (const Use& use : launch.uses) {
    if (use.by_address) continue;
    const Descriptor kind = *descriptor++;
    const std::optional<Loan>& loan = use.resource->loan;
    const bool samples = kind == Descriptor::SampledImage || kind == Descriptor::ImageWithSampler;
    if (loan && samples && !loan->sampled)
      fail("reading a wrapped image needs VK_IMAGE_USAGE_SAMPLED_BIT");
    if (loan && kind == Descriptor::StorageImage && !loan->storage)
      fail("writing to a wrapped image needs VK_IMAGE_USAGE_STORAGE_BIT and an RGBA format");
  }
}

bool Batch::is_long() const {
  constexpr int kMostSteps = 128;
  return steps_ >= kMostSteps;
}

void Batch::open(CommandsPtr commands) {
  commands_ = std::move(commands);
  commands_->barrier(Between::Work);
  touched_.clear();
  touched_all_ = copied_ = launched_ = false;
  steps_ = 0;
  work_ = 0;
}

CommandsPtr Batch::close() {
  CommandsPtr commands = std::exchange(commands_, nullptr);
  commands->barrier(Between::Host);
  commands->end();
  return commands;
}

void Batch::take(const ResourcePtr& resource) {
  if (!resource->loan) lay_out(resource);
  if (!resource->loan && !resource->exposed.load(std::memory_order_relaxed)) return;
  const auto key = [](const ResourcePtr& one) { return memory_key(*one); };
  if (std::ranges::count(loans_, key(resource), key) != 0) return;
  loans_.push_back(resource);
  commands_->take(resource, true);
}

void Batch::lay_out(const ResourcePtr& resource) {
  bool displaced = false;
  if (resource->block && resource->block->occupant.lock() != resource) {
    resource->block->occupant = resource->weak_from_this();
    displaced = true;
  }
  if (!resource->region.is_image() || (resource->laid_out && !displaced)) return;
  resource->laid_out = true;
  commands_->take(resource, false);
}

void Batch::hand_back() {
  for (const ResourcePtr& resource : std::exchange(loans_, {})) commands_->hand_back(resource);
}

void Batch::order_after_conflicts(std::span<const Use> uses, bool copies) {
  constexpr std::size_t kManyUses = 64;
  const std::size_t earlier = touched_.size();
  const bool many = uses.size() > kManyUses;
  bool conflict = std::exchange(touched_all_, many) || (many && steps_ > 0);
  for (const Use& use : uses) {
    const auto& [resource, offset, bytes, writes, by_address] = use;
    take(resource);
    // For a copy of no bytes, no submission would ever settle this.
    if (writes && (bytes > 0 || !copies))
      resource->written = std::numeric_limits<std::uint64_t>::max();
    const Touch next{
        memory_key(*resource), offset,
        resource->region.is_image() ? std::numeric_limits<std::int64_t>::max() : offset + bytes,
        writes};
    conflict = conflict || std::ranges::any_of(std::span(touched_).first(earlier), [&](auto& one) {
                 return one.memory == next.memory && (one.writes || next.writes) &&
                        one.begin < next.end && next.begin < one.end;
               });
    touched_.push_back(next);
  }
  // A barrier between shaders alone leaves what they wrote unordered against later copies.
  if (copies && !copied_ && steps_ > 0) conflict = true;
  copied_ = copied_ || copies;
  ++steps_;
  if (!conflict) return;
  commands_->barrier(copied_ ? Between::Work : Between::Shaders);
  touched_.erase(touched_.begin(), touched_.begin() + static_cast<std::ptrdiff_t>(earlier));
}

void Batch::launch(const Launch& launch) {
  order_after_conflicts(launch.uses, false);
  commands_->dispatch(launch);
  launched_ = true;
  work_ += launch.work;
}

void Batch::timestamp(const Timestamp& place) {
  commands_->timestamp(place);
  commands_->barrier(Between::Work);
}

void Batch::copy(const Slice& from, const Slice& to) {
  // Staging memory is held until a copy has run, so copies count for more than their time.
  constexpr double kWorkPerByte = 64;
  order_after_conflicts(std::array{Use{from.resource, from.offset, from.bytes},
                                   Use{to.resource, to.offset, from.bytes, true}},
                        true);
  commands_->copy(from, to.resource, to.offset);
  work_ += kWorkPerByte * static_cast<double>(from.bytes);
}

}  // namespace pumice::gpu
