#pragma once

#include <optional>

#include "ir/graph.h"

namespace pumice::ir {

/// The operands of Primitive::Attention, by position.
struct AttentionOperand {
  enum : std::uint8_t {
    Query,
    Key,
    Value,
    Score,
    EmptyRow,  ///< the result where every score is minus infinity
    KeyLimit,  ///< every key from this one on is known to be masked
    /// If it is there, the number of parts that the keys are dealt into. They lie along the last
    /// axis, and kStatistics more columns follow the results: the part's highest score, and
    /// its sum of weights.
    Splits,
    /// If these are there, they stand in for the key and the value at one position.
    NewKey,
    NewValue,
    NewPosition,
  };
};

inline constexpr int64_t kMaxHeadSize = 256;
inline constexpr int64_t kStatistics = 4;

/// Completes a value that has its sizes, dtype, operands and inner variables. Returns nothing
/// if the attention kernel cannot compute it.
std::optional<Value> as_attention(Value value);

}  // namespace pumice::ir
