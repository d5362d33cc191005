#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <future>
#include <string>

#include "base/platform.h"

namespace pumice::cli {

/// Returns `work()`. If that takes over two seconds, a line on the terminal counts them meanwhile.
template <typename Work>
auto with_progress(const char* what, const Work& work) {
  using namespace std::chrono_literals;
  if (!errors_go_to_terminal()) return work();
  std::future<void> counting;
  std::promise<void> running;  // Its end, which comes first, ends the counting.
  counting = std::async(std::launch::async, [what, end = running.get_future()] {
    const auto start = std::chrono::steady_clock::now();
    if (end.wait_for(2s) == std::future_status::ready) return;
    std::string line;
    do {
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
      line = fmt::format("{}... {:.1f} s", what, spent.count());
      fmt::print(stderr, "\r{}", line);
    } while (end.wait_for(100ms) == std::future_status::timeout);
    // With spaces, since a Windows console may show escape sequences as they are.
    fmt::print(stderr, "\r{:{}}\r", "", line.size());
  });
  return work();
}

}  // namespace pumice::cli
