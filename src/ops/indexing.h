// What reads and writes at positions from data have in common.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "builder/call.h"
#include "builder/common.h"

namespace pumice::ops {

/// An argument that must hold positions: int32 or int64.
Tensor positions_argument(const Call& c, std::string_view name);
/// The argument `indices`, which has one entry for each leading axis; None keeps the whole axis.
std::vector<std::optional<Tensor>> index_list(const Call& c);
inline bool is_mask(const std::optional<Tensor>& index) {
  return index && (index->dtype() == DType::Bool || index->dtype() == DType::UInt8);
}

/// Where in a tensor each element of a selection from it lies.
struct Selection {
  struct Place {
    Coords coords;
    Expr valid;
  };
  Shape sizes;
  std::function<Place(const Coords&)> place;
};

/// x[indices], by NumPy's rules.
Selection select_advanced(const Tensor& x, const std::vector<std::optional<Tensor>>& indices);
/// As torch.gather: `index` gives the position along `axis`. Both tensors have a rank of 1 or more.
Selection select_along(const Tensor& x, int axis, const Tensor& index, bool wraps = false);
/// As torch.index_select: whole slices, at the positions in a vector.
Selection select_slices(const Tensor& x, int axis, const Tensor& index, bool wraps = false);

Tensor gather(const Tensor& x, const Selection& selection);

/// For each of `size` positions, how many entries of the vector `starts` are at or before it.
Tensor count_started(const Tensor& starts, const Index& size);

}  // namespace pumice::ops
