// What passes and kernels ask about values and expressions.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ir/graph.h"

namespace pumice::ir {

/// A size with each symbol at a middling value of its range. Like the next three, it is an estimate
/// on which no result may rest.
int64_t typical(const Index& size);

/// How far `index` moves with the first step of the loop variable `var`.
int64_t step_of(const Index& index, const Index& var);
/// The same, averaged over the variable's whole range.
double mean_step_of(const Index& index, const Index& var);

/// The same as typical(), but with each symbol at a large value of its range.
int64_t likely_most(const Index& size);
/// Roughly the instructions of one evaluation, leaving out the repeats of reductions.
int cost(const Expr& expr);

/// The distinct reductions, innermost first.
std::vector<Expr> reductions_of(const Expr& expr);
/// Those that lie outside all guards and use no variable of a reduction around them.
std::vector<Expr> independent_reductions(const Expr& expr);
inline const Index& reduction_extent(const Expr& reduction) {
  return reduction->indices[0].as_atom()->a;
}

/// Reductions up to this long are windows, which one invocation does alone, unrolled.
inline constexpr int64_t kWindowExtent = 64;
bool has_only_windows(const Expr& expr);

/// The axes of a Map on which its reductions depend, and the others, both in storage order.
struct ReductionAxes {
  std::vector<int> rows;
  std::vector<int> columns;
};
ReductionAxes reduction_axes(const Value& map);

/// The load from the largest tensor, preferring those that give no index and are not constant.
std::optional<Expr> dominant_load(const Graph& graph, const Expr& expr);

/// The expressions that these indices take from data.
std::vector<Expr> data_in(std::span<const Index> indices);

/// How many neighbouring values of a loop variable, up to `most`, a load reads as one vector.
int64_t vector_along(const Graph& graph, const Expr& load, const Index& var, int64_t most);
/// A loop over several axes has their coordinates as its digits. These are their extents, from the
/// outermost on, as far as a load takes the variable apart.
Shape digits_of(const Index& var, const Expr& load);

/// Whether every value of an operand is an int8: it is the load of one, cast to float32, or a
/// choice by guards among such loads and whole numbers.
bool holds_int8(const Graph& graph, const Expr& operand);
/// Whether it is a matmul of two such operands.
bool is_integer_matmul(const Graph& graph, const Value& value);

/// The load of float8 that an operand converts or scales, if there is one.
std::optional<Expr> float8_load(const Graph& graph, const Expr& operand);

/// Whether it has more than one axis that is longer than 1.
bool is_matrix(const Value& value);

/// The ids of the symbols that occur.
std::set<int> symbols_in(std::span<const Index> indices);
std::set<int> symbols_in(const Expr& expr);
std::set<int> symbols_in(const Value& value);
inline bool has_symbols(const Value& value) { return !symbols_in(value).empty(); }

/// Whether it has the step of a recurrence in its own expressions or its layout.
bool uses_step(const Value& value);
/// For each value, the Recurrence whose body it is in, or -1.
std::vector<ValueId> loops_of(const Graph& graph);

/// A cat of more tensors than this is a Concat from the start, and its parts share their shaders.
inline constexpr int kFewParts = 16;

/// Elements that a Concat, a Carried value or a Recurrence puts into a stretch along an axis.
struct Part {
  Expr element;  ///< in terms of axes_of(sizes)
  Shape sizes;
  ValueId whole = 0;
  int axis = 0;
  Index start;
};
/// In the order of the primitive's fields. Other primitives have none.
std::vector<Part> parts_of(const Graph& graph, ValueId id);

/// For each value, whether its kernel has a side output.
std::vector<bool> have_side_outputs(const Graph& graph);

/// For a Matmul with one row in each batch, whose matrix is one of a stack as data chooses, that
/// choice: an index that is nothing but data.
std::optional<Index> expert_of(const Value& value);
/// Whether it is a Matmul with one row, or with one for each expert that it chooses.
bool is_matvec(const Value& value);
/// Whether it is a Map that only moves elements, to places that do not depend on data.
bool is_view(const Value& value);
/// Whether it is a row-major buffer of its own dtype.
bool is_as_in_file(const Value& value);

/// The bounds of stored tensors up to this size are always measured.
inline constexpr std::size_t kLargestVectorBytes = 1 << 18;

/// Whether rounding to `dtype`, which is float16 or bfloat16, changes nothing.
bool holds_exactly(const Graph& graph, const Expr& expr, DType dtype);

/// Whether rounding to float16 makes no finite value infinite.
bool fits_float16(const Graph& graph, const Expr& expr);

/// If `flat` is the row-major position of a permutation of the axes of `sizes`, returns that
/// permutation from outermost to innermost.
std::optional<std::vector<int>> dense_order(const Index& flat, const Shape& sizes);

/// `coords` takes the axes of `from` to positions within `to`. If it is a reshape, a permutation,
/// or a reshape and then a permutation, returns the way back, in terms of the axes of `to`.
std::optional<Coords> invert(const Coords& coords, const Shape& from, const Shape& to);

}  // namespace pumice::ir
