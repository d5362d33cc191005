// The Python that torch/utils/_sympy/printers.py prints for a guard. It is parsed, and never run.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/guard.h"

namespace pumice::formats {

/// A number that a guard reads from the arguments, such as L['batch'][0].mask.size()[1].
struct GuardSource {
  using Key = std::variant<std::int64_t, std::string>;
  /// Subscripts and attributes alike, after the L. It is empty for a global variable.
  std::vector<Key> path;
  ir::Guard::Step::Kind kind = ir::Guard::Step::Kind::Integer;
  int axis = 0;
};

using SourceLookup = std::function<ir::Guard::Step(const GuardSource&)>;

/// Throws UnsupportedError for all that is not arithmetic on sources and numbers.
std::vector<ir::Guard::Step> parse_guard(std::string_view text, const SourceLookup& lookup);

/// The step for an operator such as "//" or a function such as "math.floor", if there is one of
/// that name for so many operands. "if" takes the condition between its two values.
std::optional<ir::Guard::Step> guard_function(std::string_view name, int operands);

}  // namespace pumice::formats
