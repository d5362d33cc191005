// A condition on a call's inputs that the graph was traced under.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace pumice::ir {

/// An expression of Python's arithmetic in postfix order. Its numbers are doubles, and NaN stands
/// for an exception, such as that of a division by zero.
struct Guard {
  static constexpr int kMaxOperands = 256;  ///< that wait at one time

  using Function = double (*)(std::span<const double>);
  struct Step {
    enum class Kind : std::uint8_t {
      Number,
      Integer,  ///< the value of `input`
      Size,     ///< of `input` along `axis`
      Stride,   ///< of `input` along `axis`
      Offset,   ///< of `input` in its storage
      Call,     ///< `function` of the last `operands` results; NaN if one of them is
      Choice,   ///< the same, but only the operands that `function` picks count
    };
    Kind kind = Kind::Number;
    int input = 0;
    int axis = 0;
    double number = 0;
    int operands = 0;
    Function function = nullptr;
  };

  std::vector<Step> steps;
  std::string message;  ///< for a call that fails it

  bool reads_strides() const;
  /// `read` answers the steps that have an input.
  bool holds(const std::function<std::int64_t(const Step&)>& read) const;
};

}  // namespace pumice::ir
