#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "base/interrupt.h"

namespace pumice {

/// Calls `work(i)` for each i below `size`, on all cores. If any call throws, so does this.
template <typename Work>
void parallel_for(int size, const Work& work) {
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
  for (int i = 1; i < std::min<int>(size, static_cast<int>(std::thread::hardware_concurrency()));
       ++i) {
    helpers.push_back(std::async(std::launch::async, drain));
  }
  drain();
  for (auto& helper : helpers) helper.get();
}

}  // namespace pumice
