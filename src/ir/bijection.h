#pragma once

#include <optional>
#include <vector>

#include "ir/index.h"

namespace pumice::ir {

/// If `flat` is the row-major position of a permutation of the axes of `sizes`, returns that
/// permutation from outermost to innermost.
std::optional<std::vector<int>> dense_order(const Index& flat, const Shape& sizes);

/// `coords` takes the axes of `from` to positions within `to`. If it is a reshape, a permutation,
/// or a reshape and then a permutation, returns the way back, in terms of the axes of `to`.
std::optional<Coords> invert(const Coords& coords, const Shape& from, const Shape& to);

}  // namespace pumice::ir
