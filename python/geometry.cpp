#include "geometry.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace pumice::python {
namespace {

using Operands = std::span<const Geometry* const>;

int rank_of(const Geometry& x) { return static_cast<int>(x.sizes.size()); }

std::vector<int> row_major_order(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int> memory_order(const Geometry& x) {
  std::vector<int> order = row_major_order(rank_of(x));
  std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return x.strides[axis]; });
  return order;
}

bool is_dense_in(const Geometry& x, const std::vector<int>& order) {
  std::int64_t next = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (x.sizes[*axis] != 1 && x.strides[*axis] != next) return false;
    next *= x.sizes[*axis];
  }
  return true;
}

/// Whether `suggest_memory_format` answers channels last. Gaps are allowed.
bool suggests_channels_last(const Geometry& x) {
  const int rank = rank_of(x);
  if ((rank != 4 && rank != 5) || x.strides[1] == 0) return false;
  const std::vector<int> order = channels_last_order(rank);
  std::int64_t covered = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (x.sizes[*axis] == 0 || x.strides[*axis] < covered) return false;
    // With one element to an image, nothing tells the formats apart.
    if (*axis == 0 && covered == x.strides[1]) return false;
    covered = x.strides[*axis] * x.sizes[*axis];
  }
  return true;
}

/// Each pair of axes is ordered by the first operand that is broadcast along neither. That is no
/// total order, so the result depends on the sort, which must be this insertion sort.
std::vector<int> agreed_order(Operands operands) {
  int rank = 0;
  for (const Geometry* x : operands) rank = std::max(rank, rank_of(*x));
  Sizes sizes(rank, 1);
  for (const Geometry* x : operands) {
    for (int axis = 0; axis < rank_of(*x); ++axis)
      if (x->sizes[axis] != 1) sizes[rank - rank_of(*x) + axis] = x->sizes[axis];
  }
  const auto stride = [&](const Geometry& x, int axis) -> std::int64_t {
    const int own = axis - rank + rank_of(x);
    return own < 0 || x.sizes[own] != sizes[axis] ? 0 : x.strides[own];
  };
  const auto is_misplaced = [&](int outer, int inner) -> std::optional<bool> {
    for (const Geometry* x : operands) {
      const std::int64_t a = stride(*x, outer);
      const std::int64_t b = stride(*x, inner);
      if (a != 0 && b != 0 && (a != b || sizes[outer] < sizes[inner])) return a <= b;
    }
    return {};
  };
  std::vector<int> order = row_major_order(rank);
  for (int next = rank - 2; next >= 0; --next) {
    for (int moved = next, other = next + 1; other < rank; ++other) {
      const std::optional<bool> misplaced = is_misplaced(order[moved], order[other]);
      if (!misplaced) continue;
      if (!*misplaced) break;
      std::swap(order[moved], order[other]);
      moved = other;
    }
  }
  return order;
}

Arrangement elementwise(Operands operands) {
  const Geometry& first = *operands[0];
  const int rank = rank_of(first);
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(operands, [&](const Geometry* x) { return holds(*x); });
  };
  if (all([&](const Geometry& x) { return x.sizes == first.sizes; })) {
    if (all([&](const Geometry& x) { return is_dense_in(x, row_major_order(rank)); })) return {};
    if (rank == 4 && all([](const Geometry& x) { return is_dense_in(x, channels_last_order(4)); }))
      return {channels_last_order(rank)};
    if (first.is_dense() && all([&](const Geometry& x) { return x.strides == first.strides; }))
      return {memory_order(first), first.strides};
  }
  return {agreed_order(operands)};
}

/// A convolution in one dimension is one over images of a single row.
Geometry as_image(Geometry x) {
  if (rank_of(x) != 3) return x;
  x.strides.insert(x.strides.begin() + 2, x.sizes[2] * x.strides[2]);
  x.sizes.insert(x.sizes.begin() + 2, 1);
  return x;
}

bool is_channels_last(StrideRule rule, Operands operands) {
  const Geometry& first = *operands[0];
  const int rank = rank_of(first);
  if (rule == StrideRule::Format)
    return std::ranges::all_of(operands, [](const auto* x) { return suggests_channels_last(*x); });
  if (rule == StrideRule::DenseFormat) {
    return (rank == 4 || rank == 5) && !is_dense_in(first, row_major_order(rank)) &&
           (is_dense_in(first, channels_last_order(rank)) || suggests_channels_last(first));
  }
  return std::ranges::any_of(operands.subspan(rule == StrideRule::Convolution && rank == 3 ? 1 : 0),
                             [](const auto* x) { return suggests_channels_last(as_image(*x)); });
}

std::uint64_t end_of(const Geometry& dense) {
  return dense.address + dense.elements() * dense.item_size;
}

}  // namespace

bool Geometry::is_row_major() const {
  std::int64_t next = 1;
  for (auto axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    if (strides[axis] != next) return false;
    next *= std::max<std::int64_t>(sizes[axis], 1);
  }
  return true;
}

bool Geometry::is_dense() const {
  return is_row_major() || is_dense_in(*this, memory_order(*this));
}

std::int64_t Geometry::elements() const {
  return std::reduce(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies{});
}

std::int64_t Geometry::span() const {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return 0;
    last += (sizes[axis] - 1) * strides[axis];
  }
  return last + 1;
}

std::vector<int> channels_last_order(int rank) {
  std::vector<int> order = row_major_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::optional<Images> Images::of(const Sizes& sizes, DType dtype) {
  if (sizes.size() < 3) return {};
  const std::int64_t positions =
      std::reduce(sizes.begin() + 2, sizes.end(), std::int64_t{1}, std::multiplies{});
  if (sizes[0] == 0 || sizes[1] < 2 || positions < 2) return {};
  return Images{sizes[0], sizes[1], positions, dtype};
}

std::optional<std::pair<std::int64_t, Sizes>> Images::view(const Geometry& seen,
                                                           std::int64_t offset) const {
  // A step has three digits. Strides stay strides as long as no sum of them carries.
  std::int64_t last_channel = 0;
  std::int64_t last_position = 0;
  const auto moved = [&](std::int64_t step, std::int64_t times) {
    const std::int64_t position = step % positions;
    const std::int64_t channel = step / positions % channels;
    last_position += position * times;
    last_channel += channel * times;
    return (step / positions / channels * positions + position) * channels + channel;
  };
  std::pair found(moved(offset, 1), Sizes());
  for (std::size_t axis = 0; axis < seen.sizes.size(); ++axis)
    found.second.push_back(moved(seen.strides[axis], seen.sizes[axis] - 1));
  if (last_channel >= channels || last_position >= positions) return {};
  return found;
}

Sizes Arrangement::sizes_of(const Sizes& stored) const {
  Sizes sizes = stored;
  if (order.size() == sizes.size())
    for (std::size_t place = 0; place < sizes.size(); ++place)
      sizes.at(order[place]) = stored[place];
  return sizes;
}

Sizes Arrangement::strides_for(const Sizes& sizes) const {
  const bool applies = order.size() == sizes.size();
  if (applies && !strides.empty() && Geometry{sizes, strides}.is_dense()) return strides;
  Sizes found(sizes.size());
  std::int64_t next = 1;
  for (auto place = std::ssize(sizes) - 1; place >= 0; --place) {
    const auto axis = applies ? order[place] : place;
    found[axis] = next;
    next *= std::max<std::int64_t>(sizes[axis], 1);
  }
  return found;
}

Arrangement arrange(StrideRule rule, Operands operands) {
  if (std::ranges::all_of(operands, &Geometry::is_row_major)) return {};
  const Geometry& first = *operands[0];
  if (rule == StrideRule::Elementwise) return elementwise(operands);
  if (rule == StrideRule::Like) {
    return first.is_dense() ? Arrangement{memory_order(first), first.strides}
                            : Arrangement{agreed_order(operands.first(1))};
  }
  const int rank = rank_of(first);
  if (rank < 3 || !is_channels_last(rule, operands)) return {};
  return {channels_last_order(rank)};
}

Overlap overlap(const Geometry& a, const Geometry& b) {
  if (a.address >= end_of(b) || b.address >= end_of(a) || a.address == end_of(a) ||
      b.address == end_of(b) || !a.is_dense() || !b.is_dense()) {
    return Overlap::None;
  }
  const bool same = a.address == b.address && end_of(a) == end_of(b) && a.strides == b.strides;
  return same ? Overlap::Full : Overlap::Partial;
}

}  // namespace pumice::python
