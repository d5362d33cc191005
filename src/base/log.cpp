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
  std::fprintf(stderr, "pumice: %.*s\n", static_cast<int>(text.size()), text.data());
}

Timed::~Timed() {
  if (!debugging(Debug::Timings)) return;
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start_;
  log_line(fmt::format("{}: {:.1f} ms", what_, took.count()));
}

}  // namespace pumice
