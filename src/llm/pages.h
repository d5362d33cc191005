// The memory of a group of caches, in pages that sequences share.
#pragma once

#include <memory>
#include <set>

#include "llm/memory.h"
#include "runtime/runner.h"

namespace pumice::llm {

/// Holds the number of a page, which is free again when the last copy goes.
using Page = std::shared_ptr<const std::int64_t>;

/// It gives out the lowest free page, so those of a sequence that is alone lie in order. It must
/// outlive them.
class PagePool {
 public:
  PagePool(runtime::Instance& instance, runtime::Runner& runner, const CacheGroup& group,
           std::int64_t page_rows);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool() = default;

  /// Makes sure that `pages` are free. Where memory is short, it first calls `reclaim` for
  /// as long as that has something to give up.
  void reserve(const std::function<std::int64_t()>& pages, const std::function<bool()>& reclaim);
  Page take();
  /// Takes a page with the same contents.
  Page copy(const Page& page);
  /// Masked rows may be read, so they must not keep what a failed step wrote.
  void zero_free_pages();

  std::int64_t bytes() const;

 private:
  std::int64_t bytes_of(const Cache& cache, std::int64_t pages) const;
  gpu::Slice slice(const Cache& cache, std::int64_t first, std::int64_t end) const;
  void grow(std::int64_t pages);

  runtime::Instance& instance_;
  runtime::Runner& runner_;
  const CacheGroup& group_;
  std::int64_t page_rows_;
  std::int64_t most_;
  std::int64_t size_ = 0;
  std::set<std::int64_t> free_;
};

}  // namespace pumice::llm
