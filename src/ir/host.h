// What the host does in the middle of a call: it works out sizes that depend on data, and it
// follows branches and loops. Most models need none of this.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace pumice::ir {

namespace fn {
/// Python's power of floats. Shaders have no such function in float64.
inline constexpr Function host_pow{"host_pow", Costly, "host_pow({0}, {1})"};
}  // namespace fn

/// One step of the host. Its parts happen in the order of the fields, and all assignments and
/// moves read before any of them writes.
struct HostStep {
  struct Assignment {
    int symbol;
    Expr value;  ///< loads only values of rank 0
    std::string origin;
  };
  struct Move {
    ValueId to;  ///< a Primitive::Input
    ValueId from;
  };

  /// Those that the values since the step before have added.
  std::vector<Requirement> requirements;
  /// The values from the end of the step before up to this one are computed.
  ValueId end = 0;
  std::vector<Assignment> assignments;
  std::vector<Move> moves;
  /// Where this is 0, the step `jump` comes next.
  Index goes_on = 1;
  int jump = 0;
};

/// An expression of Python's arithmetic, in doubles. `read` gives a value of rank 0.
double evaluate_on_host(const Expr& expr, std::span<const int64_t> symbols,
                        const std::function<double(ValueId)>& read);

}  // namespace pumice::ir
