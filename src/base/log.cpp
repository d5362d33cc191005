#include "base/log.h"

#include <cstdio>
#include <cstdlib>

#include "base/platform.h"

namespace pumice {

bool debugging(Debug level) {
  static const long chosen = std::strtol(environment("PUMICE_DEBUG").c_str(), nullptr, 10);
  return chosen >= static_cast<long>(level);
}

void log_line(std::string_view text) {
  try {
    fmt::print(stderr, "pumice: {}\n", text);  // It writes Unicode to a Windows console.
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): there is nowhere left to tell.
  }
}

Timed::~Timed() {
  if (!debugging(Debug::Timings)) return;
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start_;
  log_line(fmt::format("{}: {:.1f} ms", what_, took.count()));
}

}  // namespace pumice
