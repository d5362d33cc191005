// Estimates that steer fusion, layouts and kernels. Correctness never rests on them.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace pumice::ir {

/// A size with each symbol at a middling value of its range.
int64_t typical(const Index& size);

/// How far `index` moves with the first step of the loop variable `var`.
int64_t step_of(const Index& index, const Index& var);
/// The same, averaged over the variable's whole range.
double mean_step_of(const Index& index, const Index& var);

/// Roughly the instructions of one evaluation, leaving out the repeats of folds.
int cost(const Expr& expr);

/// The distinct folds, innermost first.
std::vector<Expr> folds_of(const Expr& expr);
/// Those that lie outside all guards and use no variable of a fold around them.
std::vector<Expr> independent_folds(const Expr& expr);
inline const Index& fold_extent(const Expr& fold) { return fold->indices[0].as_atom()->a; }

/// Folds up to this long are windows, which one invocation does alone, unrolled.
inline constexpr int64_t kWindowExtent = 64;
bool has_only_windows(const Expr& expr);

/// The axes of a Map on which its folds depend, and the others, both in storage order.
struct FoldAxes {
  std::vector<int> rows;
  std::vector<int> columns;
};
FoldAxes fold_axes(const Value& map);

/// The load from the largest tensor, preferring those that are not constant.
std::optional<Expr> dominant_load(const Graph& graph, const Expr& expr);

/// Whether every value of a factor is an int8: it is the load of one, cast to float32, or a choice
/// by guards among such loads and whole numbers.
bool holds_int8(const Graph& graph, const Expr& factor);
/// Whether it is a contraction of two such factors.
bool is_integer_product(const Graph& graph, const Value& value);

/// Whether it has more than one axis that is longer than 1.
bool is_matrix(const Value& value);

bool has_symbols(const Value& value);

/// Whether it is the product of a single vector, operands[0], and a matrix.
bool is_one_row(const Value& value);

}  // namespace pumice::ir
