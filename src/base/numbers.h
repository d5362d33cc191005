#pragma once

#include <limits>
#include <locale>
#include <sstream>
#include <string>

#include "base/error.h"

namespace pumice {

/// As Python or its JSON writes it. The C library's functions follow the application's locale.
inline double parse_real(const std::string& text) {
  using Limits = std::numeric_limits<double>;
  if (text == "NaN") return Limits::quiet_NaN();
  if (text == "Infinity") return Limits::infinity();
  if (text == "-Infinity") return -Limits::infinity();
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  double number = 0;
  if (!(stream >> number)) fail("{:?} is not a number", text);
  return number;
}

}  // namespace pumice
