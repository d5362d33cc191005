// The integers of an eager call that may become symbols: sizes, strides, offsets and scalars.
#pragma once

#include <span>

#include "api/eager.h"

namespace pumice::api {

struct Slot {
  enum class Kind : std::uint8_t {
    Fixed,
    Size,      ///< 2 or more
    Stride,    ///< 2 or more
    Follows,   ///< the stride of the slot `inner`, times the size `inner_size`
    Offset,    ///< of a view, within its binding
    Span,      ///< the elements of a view's memory
    Position,  ///< an argument that indices are worked out from
    Scalar,    ///< an argument of 32 bits that only values are; a float is there as its bits
  };
  Kind kind = Kind::Fixed;
  std::int64_t value = 0;
  int inner = -1;
  int inner_size = -1;
};

/// A number among the arguments, in their order, unless it is a word of the Operands.
struct Number {
  int argument = 0;  ///< that it is, or is an entry of
  std::int64_t integer = 0;
  std::optional<double> real = {};
};

class Slots {
 public:
  /// `names` are those of the parameters, by argument, and `owners` has the argument of each
  /// operand.
  Slots(const Operands& operands, std::span<const Number> numbers,
        std::span<const std::string> names, std::span<const int> owners);

  const std::vector<Slot>& all() const { return slots_; }
  /// Adds all that calls with the same slots have in common.
  void describe(std::string& key) const;

  /// The sizes of each operand and list of sizes, from the innermost on.
  const std::vector<std::vector<int>>& shapes() const { return shapes_; }

  // These two take an index for each slot.
  std::vector<Extents> extents(std::span<const ir::Index> indices) const;
  /// For each number. One that is constant stands for the number as it was given.
  std::vector<ir::Index> numbers(std::span<const ir::Index> indices) const;

 private:
  int add(Slot::Kind kind, std::int64_t value);
  void add_tensor(const Tensor::Impl& tensor, bool fixed);
  void add_numbers(std::span<const Number> numbers, std::span<const std::string> names);

  const Operands& operands_;
  std::vector<Slot> slots_;
  std::vector<int> first_of_operand_;
  int first_number_ = 0;
  int start_ = -1;  ///< the slot of an argument `start`
  int end_ = -1;    ///< and that of its `end`, which counts from there
  std::vector<std::vector<int>> shapes_;
};

}  // namespace pumice::api
