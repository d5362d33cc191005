// The primitives: the ways in which a value of the graph comes about. Their expressions use the
// loop variables of the value's axes, and those that the primitive names. An epilogue is what is
// stored, in terms of Op::Result. verify.cpp has the rules of each.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/region.h"
#include "ir/expr.h"
#include "ir/user_kernel.h"

namespace pumice::ir {

// Names a primitive and lists its fields, for the code that walks, prints or hashes any primitive.
#define PUMICE_PRIMITIVE(name, ...)                        \
  static constexpr std::string_view kName = name;          \
  static constexpr const char* kFieldNames = #__VA_ARGS__; \
  auto fields() { return std::tie(__VA_ARGS__); }          \
  auto fields() const { return std::tie(__VA_ARGS__); }

/// Memory that nothing has written to.
struct Uninitialized {
  PUMICE_PRIMITIVE("uninitialized")
};

struct Input {
  PUMICE_PRIMITIVE("input")
};

/// Bytes from the model's file.
struct Stored {
  Bytes bytes;
  PUMICE_PRIMITIVE("stored")
};

/// A constant or state that is on the device before a call starts.
struct Resident {
  Place place;
  PUMICE_PRIMITIVE("resident")
};

/// `body` at each position. Pointwise operators and reductions are Maps, since a reduction is a
/// node of an expression.
struct Map {
  Expr body;
  PUMICE_PRIMITIVE("map", body)
};

struct OperandPrecision {
  /// The type in which the model multiplies. The value's own dtype is that of its epilogue.
  DType dtype = DType::Float32;
  /// The 16-bit type to which the option `precision` lets the kernel round the operands.
  std::optional<DType> narrowed;

  /// The narrowest type that a kernel may multiply in.
  DType least() const { return narrowed.value_or(dtype); }
  bool operator==(const OperandPrecision&) const = default;
};

/// The sum of a * b over the loop variable `k`. A convolution is one too (implicit GEMM).
struct Matmul {
  Expr a;  ///< with one row it may have reductions, as a prologue
  Expr b;
  /// With one row, a second weight matrix. The epilogue reads its sum as second_result().
  Expr paired_b;
  Expr epilogue;
  /// If it is set, nothing reads the results of a batch for which this holds.
  Expr idle;
  Index k;
  std::vector<int> rows;     ///< the axes that `b` does not depend on
  std::vector<int> columns;  ///< those that `a` does not; all others are batch axes
  OperandPrecision precision;
  PUMICE_PRIMITIVE("matmul", a, b, paired_b, epilogue, idle, k, rows, columns, precision)

  Expr& operand(int side) { return side == 0 ? a : b; }
  const Expr& operand(int side) const { return side == 0 ? a : b; }
};

inline constexpr int64_t kMaxHeadSize = 512;
/// Beyond so many keys, decode attention is bound by memory and no longer by latency.
inline constexpr int64_t kManyKeys = 2048;
/// In Attention::live_blocks, the keys of a block and the blocks of a word.
inline constexpr int kBlockKeys = 32;
inline constexpr int kWordBlocks = 16;

/// The sum over the keys of softmax(score) * value, as flash attention computes it.
struct Attention {
  Expr query;
  Expr key;
  Expr value;
  Expr score;      ///< in terms of Op::Result, the dot product of query and key
  Expr empty_row;  ///< the result where every score is minus infinity
  Expr key_limit;  ///< every key from this one on is known to be masked
  /// Dropout: if it is set, a weight counts in the softmax but adds its value only where this
  /// holds.
  Expr kept;
  /// If it is set, a word for the keys around one: a bit for each block that is not all masked. The
  /// next bit tells that some key of the word outweighs all masked ones.
  Expr live_blocks;
  /// If it is set, a further score of each row, which adds no value. split_attention takes it out.
  Expr sink;
  /// If these are set, they stand in for the key and the value at one position of a KV cache.
  Expr new_key;
  Expr new_value;
  Expr new_position;
  Expr epilogue;
  Index key_var;          ///< runs over the keys
  Index head_var;         ///< runs over the elements of a query or a key
  std::vector<int> rows;  ///< the axes that keys and values do not depend on
  int column = 0;         ///< the axis of a value's elements
  /// Split-KV: the last axis has the results for so many shares of the keys. A side output has two
  /// columns: a high score of the row or the share, and the sum of exponentials beside that.
  int64_t splits = 1;
  OperandPrecision precision;
  PUMICE_PRIMITIVE("attention", query, key, value, score, empty_row, key_limit, kept, live_blocks,
                   sink, new_key, new_value, new_position, epilogue, key_var, head_var, rows,
                   column, splits, precision)

  /// Sets `rows` and `column` for a result of `sizes`. False if the kernel cannot compute it.
  bool find_axes(const Shape& sizes);
};

/// A gradient of Attention, which works the scores out again tile by tile. The last two axes are
/// the rows and the columns. A row is a query or a key, and it meets each `line` of the other kind
/// in each `round`. The result is the sum of weight * term over those.
struct AttentionGradient {
  /// Of a row and of a line, along `head`. Their dot product is result().
  Expr own;
  Expr other;
  /// The same along `width`, for second_result(). They are empty if `weight` has no use for that.
  Expr own_second;
  Expr other_second;
  /// Three numbers for each query, which `weight` reads as kernel_value(0) to kernel_value(2).
  std::vector<Expr> statistics;
  Expr weight;
  /// Along the columns. If it is empty, the terms are `other`.
  Expr term;
  /// Before the first line and from the limit on, all weights of a row are known to be 0. Neither
  /// falls from one row to the next.
  Expr first_line;
  Expr line_limit;
  Expr epilogue;
  Index round;
  Index line;
  Index head;
  Index width;
  bool rows_are_queries = true;
  OperandPrecision precision;
  PUMICE_PRIMITIVE("attention_gradient", own, other, own_second, other_second, statistics, weight,
                   term, first_line, line_limit, epilogue, round, line, head, width,
                   rows_are_queries, precision)

  static Expr kernel_value(int i);
};

/// `combine` applied cumulatively along an axis.
struct Scan {
  Expr element;
  Expr identity;
  Expr epilogue;
  int axis = 0;
  const Function* combine = nullptr;
  PUMICE_PRIMITIVE("scan", element, identity, epilogue, axis, combine)
};

/// The recurrence of state-space models and delta rules. Its axes are the steps, the heads and the
/// columns. Each column has a state along `inner`, and needs no other's. A step multiplies that by
/// `decay` and adds `key` times a number: `value`, or with a `rate`, (value - state . key) * rate.
/// Its result is state . query. A side output has the last state, by heads, columns and `inner`.
/// With a `state_row`, both have a further first axis: a batch, and the rows that this chooses.
struct LinearRecurrence {
  Expr query;
  Expr key;
  Expr value;
  Expr decay;
  Expr rate;
  Expr initial;
  Expr state_row;
  Expr epilogue;
  Index inner;
  PUMICE_PRIMITIVE("linear_recurrence", query, key, value, decay, rate, initial, state_row,
                   epilogue, inner)
};

/// The value that it overwrites, after one write for each `point` where `valid` holds.
struct Scatter {
  Expr element;
  Expr valid;
  std::vector<Expr> target;  ///< the coordinates
  Index point;
  const Function* combine = nullptr;  ///< with what is there; if it is null, one write wins
  PUMICE_PRIMITIVE("scatter", element, valid, target, point, combine)
};

/// The positions along an axis that put `key` in stable order. NaN is the greatest.
struct Sort {
  Expr key;
  int axis = 0;
  bool descending = false;
  /// If it is set, the positions sorted in runs of `run`, which this merges. `key` is in that
  /// order.
  Expr earlier;
  int64_t run = 0;
  PUMICE_PRIMITIVE("sort", key, axis, descending, earlier, run)
};

/// The largest prime factor that the length of a Fourier may have.
inline constexpr int64_t kLargestRadix = 13;

/// A discrete Fourier transform along an axis, forward and not scaled. The last axis has the real
/// and the imaginary part of a result, or only the real one. The axis may end before the last
/// frequency.
struct Fourier {
  Expr real;
  Expr imaginary;
  Expr epilogue;
  Index point;  ///< runs over the input, whose length is fixed
  int axis = 0;
  /// So many transforms take turns along the axis. The input may depend on the remainder of that
  /// coordinate, and the quotient is the frequency.
  int64_t stride = 1;
  PUMICE_PRIMITIVE("fourier", real, imaginary, epilogue, point, axis, stride)
};

/// Non-maximum suppression over a vector: 1 for each entry that conflicts with no earlier entry
/// that has a 1, and else 0.
struct Suppression {
  Expr conflicts;  ///< a bit for each of the 32 entries of `word`, and none for its own or a later
                   ///< one
  Index word;
  PUMICE_PRIMITIVE("suppression", conflicts, word)
};

/// Parts laid end to end along an axis. It has no kernel, since each part is computed in its place.
struct Concat {
  std::vector<Expr> parts;  ///< each in terms of axes of its own sizes
  Shape lengths;
  int axis = 0;
  PUMICE_PRIMITIVE("concat", parts, lengths, axis)
};

/// What a recurrence carries, with its versions along axis 0. Version 0 is `initial`, and step t
/// writes version t + 1. Where the axis is too short for all, they wrap around.
struct Carried {
  Expr initial;
  PUMICE_PRIMITIVE("carried", initial)
};

/// A loop. Its body is the values that depend on `step`, which are computed once for each. It has
/// no result but its side outputs, which overwrite the Carried values.
struct Recurrence {
  std::vector<Expr> carried;  ///< a load from each
  std::vector<Expr> next;     ///< the version that a step makes, in terms of that value's axes
  Index step;                 ///< the loop variable kStepVar
  PUMICE_PRIMITIVE("recurrence", carried, next, step)
};

/// A dispatch of a user's shader. It has no result but its side outputs.
struct Custom {
  std::shared_ptr<const UserKernel> kernel;
  std::vector<Expr> tensors;  ///< a load from each
  std::vector<Expr> blocks;   ///< and from each uniform block
  Shape threads;              ///< along x, y and z
  Shape push_constants;       ///< the bits of each
  PUMICE_PRIMITIVE("custom", tensors, blocks, threads, push_constants)
};

/// A further output of another value's kernel. That of a Custom or a recurrence overwrites one of
/// its tensors.
struct SideOutput {
  Expr producer;  ///< a load from that value
  PUMICE_PRIMITIVE("side_output", producer)
};

#undef PUMICE_PRIMITIVE

using Primitive = std::variant<Uninitialized, Input, Stored, Resident, Map, Matmul, Attention,
                               AttentionGradient, Scan, LinearRecurrence, Scatter, Sort, Fourier,
                               Suppression, Concat, Carried, Recurrence, Custom, SideOutput>;

/// Calls `visit` on each field that a primitive lists.
template <typename AnyPrimitive, typename Visit>
void for_each_field(AnyPrimitive& primitive, Visit&& visit) {
  std::visit(
      [&](auto& one) { std::apply([&](auto&... field) { (visit(field), ...); }, one.fields()); },
      primitive);
}

}  // namespace pumice::ir
