#pragma once

#include <cstdint>
#include <optional>

namespace pumice {

/// The value of an environment variable that has a number of bytes, or such as "1.5GiB". Nothing if
/// it is not set.
std::optional<std::int64_t> bytes_in_environment(const char* name);

}  // namespace pumice
