#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

#include "base/interrupt.h"

namespace pumice {

/// Calls `work(i)` for each i below `size`, on all cores or on `most` of them. If any call throws,
/// so does this.
template <typename Work>
void parallel_for(int size, const Work& work, int most = std::numeric_limits<int>::max()) {
  std::atomic<int> next = 0;
  const auto drain = [&] {
    try {
      for (int i = next++; i < size; i = next++) {
        check_interruption();
        work(i);
      }
    } catch (...) {
      next = size;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  const int threads = std::min(size, most);
  for (int i = 1; i < threads && std::cmp_less(i, std::thread::hardware_concurrency()); ++i)
    helpers.push_back(std::async(std::launch::async, drain));
  drain();
  for (auto& helper : helpers) helper.get();
}

}  // namespace pumice
