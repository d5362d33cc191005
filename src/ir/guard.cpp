#include "ir/guard.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace pumice::ir {

using StepKind = Guard::Step::Kind;

bool Guard::reads_strides() const {
  return std::ranges::any_of(steps, [](const Step& step) {
    return step.kind == StepKind::Stride || step.kind == StepKind::Offset;
  });
}

bool Guard::holds(const std::function<std::int64_t(const Step&)>& read) const {
  std::array<double, kMaxOperands> stack;  // NOLINT(*-member-init): this runs in each call
  std::size_t size = 0;
  double last = NAN;
  for (const Step& step : steps) {
    if (step.function != nullptr) {
      size -= step.operands;
      const auto operands = std::span(stack).subspan(size, step.operands);
      const bool raised = step.kind == StepKind::Call &&
                          std::ranges::any_of(operands, [](double x) { return std::isnan(x); });
      last = raised ? NAN : step.function(operands);
    } else {
      last = step.kind == StepKind::Number ? step.number : static_cast<double>(read(step));
    }
    stack.at(size++) = last;
  }
  return last != 0 && !std::isnan(last);
}

}  // namespace pumice::ir
