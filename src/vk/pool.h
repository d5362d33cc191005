#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "vk/memory.h"

namespace pumice::gpu {

/// Resources that wait for another use. Of those that fit it gives the oldest, so work that repeats
/// gets the same ones each time. Threads may share it.
class Pool {
 public:
  /// Beyond `most_idle_bytes`, it frees what has waited longest.
  explicit Pool(std::int64_t most_idle_bytes) : most_idle_bytes_(most_idle_bytes) {}

  /// One that is at most an eighth larger, or null.
  ResourcePtr take(const Region& region, Heap heap);
  /// Whether a slightly smaller one waits, as when a length grows from call to call.
  bool is_outgrown(const Region& region, Heap heap);
  /// For a resource that was made because there was none to take.
  void count_new(const Resource& resource);
  void give(ResourcePtr resource);

  void keep_for_repeats();
  Memory::Lent lent(bool resets_peak);
  void for_each_idle(const std::function<void(const Resource&)>& visit);
  void clear();

 private:
  struct Idle {
    ResourcePtr resource;
    std::uint64_t serial;
    std::uint64_t since;
  };

  void count_lent(const Resource& resource, int sign);
  void shrink_to(std::int64_t bytes);

  std::mutex mutex_;
  std::int64_t most_idle_bytes_;
  bool keeps_for_repeats_ = false;
  /// Each list has the oldest resource last.
  std::map<std::tuple<Heap, bool, Region>, std::vector<Idle>> idle_;
  std::int64_t idle_bytes_ = 0;
  std::uint64_t clock_ = 0;
  Memory::Lent lent_;
  std::int64_t most_lent_ = 0;  ///< since the pool was last emptied
};

}  // namespace pumice::gpu
