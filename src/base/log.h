#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <string_view>

namespace pumice {

/// The levels of PUMICE_DEBUG. Each includes those below it.
enum class Debug : std::uint8_t { Device = 1, Timings, Plan, Glsl, Ir };

bool debugging(Debug level);

/// Writes one entry to standard error.
void log_line(std::string_view text);

/// Logs the time from its creation to the end of its scope, at Debug::Timings.
class Timed {
 public:
  explicit Timed(std::string_view what) : what_(what) {}
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed();

 private:
  std::string_view what_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace pumice
