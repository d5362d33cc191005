#include <algorithm>

#include "ir/analysis.h"
#include "ir/layout.h"

namespace pumice::ir {

std::optional<std::vector<int>> dense_order(const Index& flat, const Shape& sizes) {
  const Coords axes = axes_of(sizes);
  std::vector<int> left = Layout::row_major(count(sizes)).order;
  std::vector<int> order;
  Index rest = flat;
  Index stride = 1;
  while (!left.empty()) {
    // The next axis outward is the one whose variable goes away with the stride reached so far.
    const auto next = std::find_if(left.rbegin(), left.rend(), [&](int axis) {
      const Index part = axes[axis] * stride;
      return (rest - part).terms().size() + part.terms().size() == rest.terms().size();
    });
    if (next == left.rend()) return {};
    rest = rest - axes[*next] * stride;
    stride = stride * sizes[*next];
    order.insert(order.begin(), *next);
    left.erase(std::next(next).base());
  }
  return rest.is(0) ? std::optional(order) : std::nullopt;
}

std::optional<Coords> invert(const Coords& coords, const Shape& from, const Shape& to) {
  if (product(from) != product(to) || product(to).is(0)) return {};
  const auto order = dense_order(flatten(coords, to), from);
  if (!order) return {};
  Coords inverse(from.size());
  spread(flatten(axes_of(to), to), from, *order, inverse);
  return inverse;
}

}  // namespace pumice::ir
