#include "base/byte_size.h"

#include <cmath>
#include <locale>
#include <sstream>

#include "base/error.h"
#include "base/platform.h"

namespace pumice {

std::optional<std::int64_t> bytes_in_environment(const char* name) {
  const std::string text = environment(name);
  if (text.empty()) return {};
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  double number = 0;
  std::string unit;
  std::string rest;
  stream >> number >> unit >> rest;
  for (char& letter : unit) letter = std::tolower(letter, std::locale::classic());
  constexpr std::string_view kPrefixes = "kmgt";
  if (const std::size_t power = unit.empty() ? unit.npos : kPrefixes.find(unit[0]);
      power != unit.npos) {
    number *= std::pow(unit.substr(1) == "b" ? 1000 : 1024, power + 1);
    unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
  }
  constexpr double kMost = 0x1p62;
  if (!(number >= 1 && number <= kMost) || !rest.empty() || !(unit.empty() || unit == "b"))
    fail("{} is '{}'; it must be a number of bytes, or such as 512MB or 8GiB", name, text);
  return static_cast<std::int64_t>(number);
}

}  // namespace pumice
