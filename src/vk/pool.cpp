#include "vk/pool.h"

#include <algorithm>

namespace pumice::gpu {

void Pool::count_lent(const Resource& resource, int sign) {
  if (heap_of(resource) != Heap::Device) return;
  lent_.now += sign * size_of(resource);
  lent_.peak = std::max(lent_.peak, lent_.now);
  most_lent_ = std::max(most_lent_, lent_.now);
}

ResourcePtr Pool::take(const Region& region, Heap heap) {
  const std::scoped_lock lock(mutex_);
  Region largest = region;
  if (!region.is_image()) largest.bytes += region.bytes / 8;
  const std::tuple last(heap, region.is_image(), largest);
  for (auto alike = idle_.lower_bound({heap, region.is_image(), region});
       alike != idle_.end() && alike->first <= last; ++alike) {
    if (alike->second.empty()) continue;
    ResourcePtr resource = std::move(alike->second.back().resource);
    alike->second.pop_back();
    idle_bytes_ -= size_of(*resource);
    count_lent(*resource, 1);
    return resource;
  }
  return nullptr;
}

bool Pool::is_outgrown(const Region& region, Heap heap) {
  const std::scoped_lock lock(mutex_);
  const auto first = idle_.lower_bound({heap, false, Region{region.bytes - region.bytes / 16}});
  return std::any_of(first, idle_.lower_bound({heap, false, region}),
                     [](const auto& alike) { return !alike.second.empty(); });
}

void Pool::count_new(const Resource& resource) {
  const std::scoped_lock lock(mutex_);
  count_lent(resource, 1);
}

void Pool::give(ResourcePtr resource) {
  const std::scoped_lock lock(mutex_);
  count_lent(*resource, -1);
  const Region& region = region_of(*resource);
  // A step needs more than its peak, since its buffers differ in size from one part to the next.
  const std::int64_t most =
      std::max(most_idle_bytes_, keeps_for_repeats_ ? most_lent_ * 3 / 2 - lent_.now : 0);
  if (idle_bytes_ + region.bytes > most) shrink_to(most * 7 / 8 - region.bytes);
  idle_bytes_ += region.bytes;
  std::vector<Idle>& alike = idle_[{heap_of(*resource), region.is_image(), region}];
  const std::uint64_t serial = serial_of(*resource);
  alike.insert(std::ranges::upper_bound(alike, serial, std::greater{}, &Idle::serial),
               {std::move(resource), serial, ++clock_});
}

void Pool::shrink_to(std::int64_t bytes) {
  std::vector<Idle*> all;
  for (auto& [key, alike] : idle_)
    for (Idle& one : alike) all.push_back(&one);
  std::ranges::sort(all, {}, &Idle::since);
  for (Idle* one : all) {
    if (idle_bytes_ <= bytes) break;
    idle_bytes_ -= size_of(*one->resource);
    one->resource = nullptr;
  }
  for (auto& [key, alike] : idle_)
    std::erase_if(alike, [](const Idle& one) { return !one.resource; });
  std::erase_if(idle_, [](const auto& entry) { return entry.second.empty(); });
}

void Pool::keep_for_repeats() {
  const std::scoped_lock lock(mutex_);
  keeps_for_repeats_ = true;
}

Memory::Lent Pool::lent(bool resets_peak) {
  const std::scoped_lock lock(mutex_);
  if (resets_peak) lent_.peak = lent_.now;
  return lent_;
}

void Pool::for_each_idle(const std::function<void(const Resource&)>& visit) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, alike] : idle_)
    for (const Idle& one : alike) visit(*one.resource);
}

void Pool::clear() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
  most_lent_ = lent_.now;
}

}  // namespace pumice::gpu
