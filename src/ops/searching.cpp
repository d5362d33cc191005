// Looking values up among others.
#include <algorithm>
#include <bit>

#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

bool searches_right(const Call& c) {
  const bool right = c.flag("right");
  if (!c.has("side")) return right;
  const std::string& side = c.text("side");
  if (side != "right" && (side != "left" || right)) fail("the side '{}' does not fit", side);
  return side == "right";
}

/// A binary search of the last axis of `sorted`, which settles one bit of the answer at each step.
Tensor insertion_points(const Call& c, const Tensor& sorted) {
  Builder& builder = c.builder();
  const Tensor values = c.tensor("self");
  require_rank(sorted, 1, ir::kMaxRank, "the sorted sequence");
  const int axis = sorted.rank() - 1;
  if (axis > 0)
    require_sizes(values, replaced(sorted.sizes(), axis, values.size(-1)), "the values");
  const Index length = sorted.size(axis);
  const DType dtype = result_type({sorted, values});
  const bool right = searches_right(c);
  const auto longest = static_cast<std::uint32_t>(std::min<int64_t>(length.range().hi, 1 << 30));
  Tensor passed = full(builder, values.sizes(), DType::Int32, {builder, ir::boolean(false)});
  for (std::uint32_t step = std::bit_floor(longest); step > 0; step /= 2) {
    passed = builder.map(values.sizes(), DType::Int32, [&](const Coords& at) {
      const Expr further = passed.at(at) + step;
      const Coords place = joined(first(at, axis), {ir::to_index(further - 1, length)});
      const Expr bound = cast(sorted.at(place), dtype);
      const Expr value = cast(values.at(at), dtype);
      // Negated, so that NaN goes to the end.
      const Expr passes = right ? ~(bound > value) : ~(bound >= value);
      return where(passes & (further <= from_index(length)), further, passed.at(at));
    });
  }
  return convert(passed, c.flag("out_int32") ? DType::Int32 : DType::Int64);
}

Tensor searchsorted(const Call& c) {
  const Tensor sequence = c.tensor("sorted_sequence");
  if (!c.has("sorter")) return insertion_points(c, sequence);
  const Tensor sorter = c.tensor("sorter");
  require_sizes(sorter, sequence.sizes(), "the sorter");
  const Index length = sequence.size(-1);
  return insertion_points(
      c, c.builder().map(sequence.sizes(), sequence.dtype(), [&](const Coords& at) {
        const auto [position, valid] = c.builder().checked_index(sorter.at(at), length, false);
        return guard(valid, sequence.at(replaced(at, count(at) - 1, position)),
                     constant(0, sequence.dtype()));
      }));
}

Build isin(const char* candidates) {
  return [=](const Call& c) {
    const Tensor x = c.self();
    const Tensor set = c.tensor(candidates);
    const DType dtype = result_type({x, set});
    const Reduction over(c.builder(), joined(x.sizes(), set.sizes()),
                         axis_range(x.rank(), x.rank() + set.rank()), false);
    const ElementAt found = over.extreme(fn::max, DType::Bool, [&](const Coords& at) {
      return equal(cast(x.at(first(at, x.rank())), dtype), cast(set.broadcast_at(at), dtype));
    });
    return over.finish(DType::Bool,
                       [&](const Coords& at) { return c.flag("invert") ? ~found(at) : found(at); });
  };
}

}  // namespace

void define_searching(Registry& r) {
  r.def(
      "searchsorted.Tensor|Scalar(sorted_sequence, self, out_int32=False, right=False, side=None, "
      "sorter=None)",
      searchsorted);
  r.def("bucketize.Tensor|Scalar(self, boundaries, out_int32=False, right=False)",
        [](const Call& c) {
          require_rank(c.tensor("boundaries"), 1, 1, "the boundaries");
          return insertion_points(c, c.tensor("boundaries"));
        });
  const std::string options = "~assume_unique=False, invert=False)";
  r.def("isin.Tensor_Tensor(elements, test_elements, " + options, isin("test_elements"));
  r.def("isin.Tensor_Scalar(elements, test_element, " + options, isin("test_element"));
  r.def("isin.Scalar_Tensor(element, test_elements, " + options, isin("test_elements"));
}

}  // namespace pumice::ops
