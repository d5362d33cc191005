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

/// The positions of the first `k` in sorted order. They are among the first `k` of their own runs
/// of a row, so a long row is thinned out by sorting short runs.
Tensor first_positions(const Tensor& x, int axis, const Index& k, bool descending) {
  constexpr int64_t kShortestRun = 64;
  constexpr int64_t kThinning = 8;
  Builder& builder = x.builder();
  const Index& length = x.size(axis);
  const int64_t run =
      k.is_constant()
          ? std::max<int64_t>(kShortestRun, std::bit_ceil<std::uint64_t>(k.offset() * kThinning))
          : 0;
  if (run == 0 || k.is(0) || !length.is_constant() ||
      length.offset() < std::max<int64_t>(2 * run, 2048))
    return narrow(sorted_positions(x, axis, descending), axis, 0, k);
  // What fills up the last run comes last, since the sort is stable.
  const Expr highest = is_float(x.dtype()) ? constant(NAN, x.dtype()) : ir::highest(x.dtype());
  const Expr filler = descending ? ir::lowest(x.dtype()) : highest;
  const Index runs = ceil_div(length, run);
  const auto element = [&](const Coords& at, const Index& position) {
    return guard(ir::less(position, length), x.at(replaced(at, axis, position)), filler);
  };
  const Shape others = removed(x.sizes(), axis);
  const Tensor cut = builder.map(joined(others, {runs, run}), x.dtype(), [&](const Coords& at) {
    return element(inserted(first(at, count(others)), axis, 0),
                   at[count(others)] * run + at.back());
  });
  const Tensor order = sorted_positions(cut, x.rank(), descending);
  const auto origin = [&](const Coords& at, const Index& candidate) {
    const Expr within = order.at(joined(removed(at, axis), {candidate / k, candidate % k}));
    return candidate / k * run + ir::to_index(within, run);
  };
  const Tensor candidates =
      builder.map(replaced(x.sizes(), axis, runs * k), x.dtype(),
                  [&](const Coords& at) { return element(at, origin(at, at[axis])); });
  const Tensor best = first_positions(candidates, axis, k, descending);
  return builder.map(best.sizes(), DType::Int32, [&](const Coords& at) {
    return from_index(origin(at, ir::to_index(best.at(at), runs * k)));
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
  return values_and_positions(x, axis, first_positions(x, axis, k, largest));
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
