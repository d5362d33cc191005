// What Python's operators and functions do with the numbers of a guard.
#pragma once

#include <optional>
#include <string_view>

#include "ir/guard.h"

namespace pumice::formats {

/// The step for an operator such as "//" or a function such as "math.floor", if there is one of
/// that name for so many operands. "if" takes the condition between its two values.
std::optional<ir::Guard::Step> guard_function(std::string_view name, int operands);

}  // namespace pumice::formats
