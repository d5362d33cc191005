// Sorting, and what is read off a sorted row. Every sort is stable.
#include <bit>
#include <cmath>

#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

List values_and_positions(const Tensor& x, int axis, const Tensor& positions) {
  return {take_along(x, axis, positions), convert(positions, DType::Int64)};
}

List sort(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  return values_and_positions(x, axis, sorted_positions(x, axis, c.flag("descending")));
}

Index length_along(const Tensor& x, int axis) { return x.rank() == 0 ? 1 : x.size(axis); }

/// The positions of the first `k` keys in stable order. They lie in the `k` groups of neighbours
/// whose own first keys come first, so of a long row only those groups are sorted.
Tensor first_positions(const Tensor& keys, int axis, const Index& k, bool descending) {
  constexpr int64_t kShortRow = 1024;
  constexpr int64_t kLeastGroup = 4;
  Builder& builder = keys.builder();
  const Index& length = keys.size(axis);
  builder.prefer_fixed(length, kShortRow);
  if (!k.is_constant() || k.is(0) || !length.is_constant() || is_float(keys.dtype()) ||
      length.offset() <= std::max(kShortRow, k.offset() * kLeastGroup * kLeastGroup))
    return narrow(sorted_positions(keys, axis, descending), axis, 0, k);
  const auto group = static_cast<int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::sqrt(length.offset() / k.offset()))));
  const Index groups = ceil_div(length, group);
  // What fills up the last group comes last, since all order is stable.
  const Expr filler = descending ? ir::lowest(keys.dtype()) : ir::highest(keys.dtype());
  const auto key = [&](const Coords& at, const Index& position) {
    return guard(ir::less(position, length), keys.at(replaced(at, axis, position)), filler);
  };
  const Tensor leaders =
      builder.map(replaced(keys.sizes(), axis, groups), keys.dtype(), [&](const Coords& at) {
        return builder.reduce(
            descending ? fn::max : fn::min, {group}, filler,
            [&](const Coords& within) { return key(at, at[axis] * group + within[0]); });
      });
  const Tensor best = first_positions(leaders, axis, k, descending);
  const Tensor chosen = take_along(best, axis, sorted_positions(best, axis, false));
  const auto origin = [&](const Coords& at, const Index& candidate) {
    return ir::to_index(chosen.at(replaced(at, axis, candidate / group)), groups) * group +
           candidate % group;
  };
  const Tensor candidates =
      builder.map(replaced(keys.sizes(), axis, k * group), keys.dtype(),
                  [&](const Coords& at) { return key(at, origin(at, at[axis])); });
  const Tensor order = first_positions(candidates, axis, k, descending);
  return builder.map(order.sizes(), DType::Int32, [&](const Coords& at) {
    return from_index(origin(at, ir::to_index(order.at(at), k * group)));
  });
}

List topk(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  const Index k = c.size("k");
  const std::string message =
      fmt::format("k is {}, and must be from 0 to {}", k, length_along(x, axis));
  c.builder().require_le(0, k, message);
  c.builder().require_le(k, length_along(x, axis), message);
  const bool largest = c.flag("largest");
  if (x.rank() == 0) return values_and_positions(x, axis, sorted_positions(x, axis, largest));
  if (k.is(1) && largest) {
    const Reduction over(c.builder(), x.sizes(), {axis}, true);
    return values_and_positions(x, axis,
                                position_of_extreme(over, fn::max, x.dtype(), elements_of(x)));
  }
  return values_and_positions(x, axis, first_positions(sort_keys(x), axis, k, largest));
}

/// The element that a sort would put at `place`, which is given for each row, and its position.
List order_statistic(const Tensor& x, int axis, bool keepdim, const ElementAt& place) {
  const Tensor order = sorted_positions(x, axis, false);
  if (x.rank() == 0) return values_and_positions(x, axis, order);
  const Tensor places = x.builder().map(replaced(x.sizes(), axis, 1), DType::Int32, place);
  List results = values_and_positions(x, axis, take_along(order, axis, places));
  for (Item& result : results)
    if (!keepdim) result = select(std::get<Tensor>(result), axis, 0);
  return results;
}

List kthvalue(const Call& c) {
  const Tensor x = c.self();
  const int axis = c.axis("dim", x);
  const Index k = c.size("k");
  const std::string message =
      fmt::format("k is {}, and must be from 1 to {}", k, length_along(x, axis));
  c.builder().require_le(1, k, message);
  c.builder().require_le(k, length_along(x, axis), message);
  return order_statistic(x, axis, c.flag("keepdim"),
                         [&](const Coords&) { return from_index(k - 1); });
}

/// The lower of the two middle elements. If there is a NaN it is the median, unless it is skipped.
Build median(bool skips_nan) {
  return [=](const Call& c) -> Item {
    const bool whole = !c.has("dim");
    const Tensor x = whole ? reshape(c.self(), {c.self().numel()}) : c.self();
    const int axis = whole ? 0 : c.axis("dim", x);
    if (whole && x.numel().is(0)) unsupported("the median of no elements is not supported");
    c.builder().require_le(1, length_along(x, axis), "there is no median among no elements");
    const Reduction over(c.builder(), x.sizes(), wrap_axes({axis}, x.rank()), true);
    const ElementAt numbers =
        over.sum(DType::Int32, [&](const Coords& at) { return ~is_nan(x.at(at)); });
    const List results = order_statistic(x, axis, c.flag("keepdim"), [&](const Coords& at) {
      const Expr length = from_index(over.length());
      const Expr known = is_float(x.dtype()) ? numbers(at) : length;
      const Expr middle = (known - 1) / 2;
      return skips_nan ? middle : where(known < length, known, middle);
    });
    return whole ? results[0] : Item(results);
  };
}

}  // namespace

void define_sorting(Registry& r) {
  r.def("sort(self, dim=-1, descending=False)", sort);
  r.def("sort.stable(self, bool ~stable, dim=-1, descending=False)", sort);
  const Build argsort = [](const Call& c) { return sort(c)[1]; };
  r.def("argsort(self, dim=-1, descending=False)", argsort);
  r.def("argsort.stable(self, bool ~stable, dim=-1, descending=False)", argsort);
  r.def("topk(self, k, dim=-1, largest=True, ~sorted=True)", topk);
  r.def("kthvalue(self, k, dim=-1, keepdim=False)", kthvalue);
  for (const std::string_view name : {"median", "nanmedian"}) {
    r.def(fmt::format("{}(self)", name), median(name == "nanmedian"));
    r.def(fmt::format("{}.dim(self, dim, keepdim=False)", name), median(name == "nanmedian"));
  }
}

}  // namespace pumice::ops
