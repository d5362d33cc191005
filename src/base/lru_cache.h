#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

namespace pumice {

/// A cache that keeps at least the `capacity` entries used last, and at most twice as many.
/// Threads may share it.
template <typename Entry>
class LruCache {
 public:
  using Pointer = std::shared_ptr<const Entry>;

  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// `make` runs outside the lock, so two threads may both make an entry.
  template <typename Make>
  Pointer get(const std::string& key, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = young_.find(key); found != young_.end()) return found->second;
    const auto node = old_.extract(key);
    lock.unlock();
    Pointer entry = node.empty() ? std::make_shared<const Entry>(make()) : node.mapped();
    lock.lock();
    if (young_.size() >= capacity_) old_ = std::exchange(young_, {});
    return young_.emplace(key, std::move(entry)).first->second;
  }

  template <typename Predicate>
  void erase_if(const Predicate& goes) {
    const std::scoped_lock lock(mutex_);
    for (auto* entries : {&young_, &old_})
      std::erase_if(*entries, [&](const auto& entry) { return goes(*entry.second); });
  }

 private:
  std::size_t capacity_;
  std::mutex mutex_;
  std::unordered_map<std::string, Pointer> young_;
  std::unordered_map<std::string, Pointer> old_;
};

}  // namespace pumice
