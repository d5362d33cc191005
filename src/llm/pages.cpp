#include "llm/pages.h"

#include <algorithm>

#include "runtime/transfer.h"

namespace pumice::llm {

PagePool::PagePool(runtime::Instance& instance, runtime::Runner& runner, const CacheGroup& group,
                   std::int64_t page_rows)
    : instance_(instance),
      runner_(runner),
      group_(group),
      page_rows_(page_rows),
      most_(ceil_div(std::ranges::min(group.caches, {}, &Cache::rows).rows, page_rows)) {
  for (const Cache& cache : group.caches) runtime::zero(instance.gpu(), instance.state(cache.name));
  grow(1);
}

std::int64_t PagePool::bytes_of(const Cache& cache, std::int64_t pages) const {
  return instance_.module().setup.states.at(cache.name).bytes / cache.rows *
         std::min(pages * page_rows_, cache.rows);
}

gpu::Slice PagePool::slice(const Cache& cache, std::int64_t first, std::int64_t end) const {
  const gpu::Slice all = instance_.state(cache.name);
  const std::int64_t start = bytes_of(cache, first);
  return {all.resource, all.offset + start, round_up(bytes_of(cache, end) - start, 4)};
}

void PagePool::grow(std::int64_t pages) {
  bool moved = false;
  for (const Cache& cache : group_.caches) {
    const std::int64_t bytes = bytes_of(cache, pages);
    if (bytes <= instance_.state(cache.name).bytes) continue;
    // The old memory of each cache can then go before the next needs more.
    if (!std::exchange(moved, true)) runner_.forget_recordings();
    with_context(
        [&] { return fmt::format("the cache for {} tokens does not fit", pages * page_rows_); },
        [&] { instance_.grow(cache.name, bytes); });
  }
  while (size_ < pages) free_.insert(size_++);
}

void PagePool::reserve(const std::function<std::int64_t()>& pages,
                       const std::function<bool()>& reclaim) {
  while (std::ssize(free_) < pages()) {
    const std::int64_t needed = size_ + pages() - std::ssize(free_);
    const std::int64_t ample = std::min(needed + ceil_div(needed, 4), most_);
    std::int64_t more = 0;
    for (const Cache& cache : group_.caches)
      more += std::max<std::int64_t>(bytes_of(cache, ample) - instance_.state(cache.name).bytes, 0);
    if (needed <= most_ && (more == 0 || instance_.gpu().memory().has_room(2 * more)))
      return grow(ample);
    if (reclaim()) continue;
    if (needed > most_) no_room("the cache has room for {} tokens", most_ * page_rows_);
    grow(needed);
  }
}

Page PagePool::take() {
  return {new std::int64_t(free_.extract(free_.begin()).value()), [this](const std::int64_t* page) {
            free_.insert(*std::unique_ptr<const std::int64_t>(page));
          }};
}

Page PagePool::copy(const Page& page) {
  Page twin = take();
  for (const Cache& cache : group_.caches)
    instance_.gpu().stream().copy(slice(cache, *page, *page + 1), slice(cache, *twin, *twin + 1));
  return twin;
}

void PagePool::zero_free_pages() {
  for (auto page = free_.begin(); page != free_.end();) {
    const std::int64_t first = *page;
    std::int64_t end = first;
    for (; page != free_.end() && *page == end; ++page) ++end;
    for (const Cache& cache : group_.caches)
      runtime::zero(instance_.gpu(), slice(cache, first, end));
  }
}

std::int64_t PagePool::bytes() const {
  std::int64_t total = 0;
  for (const Cache& cache : group_.caches)
    total += std::min(bytes_of(cache, most_), instance_.state(cache.name).bytes);
  return total;
}

}  // namespace pumice::llm
