#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <future>

namespace pumice::cli {

/// Returns `work()`. If that takes over two seconds, a line on the terminal counts them meanwhile.
template <typename Work>
auto with_progress(const char* what, const Work& work) {
  using namespace std::chrono_literals;
  if (::isatty(STDERR_FILENO) == 0) return work();
  std::future<void> counting;
  std::promise<void> running;  // Its end, which comes first, ends the counting.
  counting = std::async(std::launch::async, [what, end = running.get_future()] {
    const auto start = std::chrono::steady_clock::now();
    if (end.wait_for(2s) == std::future_status::ready) return;
    do {
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
      std::fprintf(stderr, "\r%s... %.1f s", what, spent.count());
    } while (end.wait_for(100ms) == std::future_status::timeout);
    std::fputs("\r\x1b[K", stderr);
  });
  return work();
}

}  // namespace pumice::cli
