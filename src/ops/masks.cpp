// Sizes that depend on data. A call waits for the GPU wherever one of them is needed.
#include "builder/reduction.h"
#include "ops/families.h"
#include "ops/indexing.h"
#include "ops/sizes.h"

namespace pumice::ops {
namespace {

constexpr ir::Range kCount{0, ir::Range::kUnbounded};

/// A vector with 1 for each element that is not zero, and else 0.
Tensor flags_of(const Tensor& mask) {
  return convert(convert(flattened(mask), DType::Bool), DType::Int32);
}

Tensor running_total(const Tensor& flags) {
  return flags.builder().scan(flags, 0, fn::add, constant(0, DType::Int32));
}

Index count_set(const Tensor& flags) {
  const Tensor total = reduce(flags, {0}, false, DType::Int32,
                              [](const Fiber& fiber) { return fiber.sum(DType::Int32); });
  return read_integer(total, {0, flags.numel().range().hi});
}

/// The first `size` positions at which a flag is set, and then -1.
Tensor positions_set(const Tensor& flags, const Index& size) {
  Builder& builder = flags.builder();
  const Tensor totals = running_total(flags);
  const Tensor none = full(builder, {size}, DType::Int32, {builder, constant(-1, DType::Int32)});
  return builder.scatter(none, flags.sizes(), [&](const Coords& at) {
    const Expr place = totals.at(at) - 1;
    return Write{{ir::to_index(place, size)},
                 from_index(at[0]),
                 (flags.at(at) > 0) & (place < from_index(size))};
  });
}

Tensor positions_set(const Tensor& flags) { return positions_set(flags, count_set(flags)); }

/// For each axis of `sizes`, the coordinates of some row-major positions.
std::vector<Tensor> coordinates(const Tensor& positions, const Shape& sizes) {
  std::vector<Tensor> axes;
  for (int axis = 0; axis < count(sizes); ++axis) {
    axes.push_back(positions.builder().map(positions.sizes(), DType::Int64, [&](const Coords& at) {
      const Index flat = ir::to_index(positions.at(at), ir::product(sizes));
      return from_index(ir::unflatten(flat, sizes)[axis]);
    }));
  }
  return axes;
}

/// The same with a row for each position. A position of -1 gives a row of `fill`.
Tensor coordinate_rows(const Tensor& positions, const Shape& sizes, int64_t fill = 0) {
  const std::vector<Tensor> axes = coordinates(positions, sizes);
  const auto element = [&](const Coords& at) {
    Expr found = ir::integer_constant(fill, DType::Int64);
    for (int axis = 0; axis < count(axes); ++axis) {
      const Expr here = ir::in_range(at[1] - axis, 1) & (positions.at({at[0]}) >= 0);
      found = where(here, axes[axis].at({at[0]}), found);
    }
    return found;
  };
  return positions.builder().map({positions.size(0), sizes.size()}, DType::Int64, element);
}

Tensor nonzero(const Call& c) {
  return coordinate_rows(positions_set(flags_of(c.self())), c.self().sizes());
}

List nonzero_by_axis(const Call& c) {
  const Tensor x = at_least(c.self(), 1);
  const std::vector<Tensor> axes = coordinates(positions_set(flags_of(x)), x.sizes());
  return {axes.begin(), axes.end()};
}

Tensor elements_at(const Tensor& x, const Tensor& positions) {
  const Tensor flat = flattened(x);
  return x.builder().map(positions.sizes(), x.dtype(), [&](const Coords& at) {
    return flat.at({ir::to_index(positions.at(at), flat.numel())});
  });
}

Tensor masked_select(const Call& c) {
  const Tensor mask = c.tensor("mask");
  if (mask.dtype() != DType::Bool) fail("the mask must be bool, not {}", mask.dtype());
  const Shape sizes = broadcast_shapes(c.builder(), c.self().sizes(), mask.sizes());
  return elements_at(expand(c.self(), sizes), positions_set(flags_of(expand(mask, sizes))));
}

/// The runs of equal elements in a vector.
struct Runs {
  Tensor values;
  Tensor of_element;
  Tensor lengths;
};

Runs runs_in(const Tensor& x) {
  Builder& builder = x.builder();
  const Tensor flags = builder.map(x.sizes(), DType::Int32, [&](const Coords& at) {
    return ir::less(at[0], 1) | ~equal(x.at(at), x.at({max(at[0] - 1, 0)}));
  });
  const Tensor starts = positions_set(flags);
  const Tensor totals = running_total(flags);
  const Index last = starts.size(0) - 1;
  return {elements_at(x, starts),
          builder.map(x.sizes(), DType::Int64, [&](const Coords& at) { return totals.at(at) - 1; }),
          builder.map(starts.sizes(), DType::Int64, [&](const Coords& at) {
            const Expr end =
                guard(ir::less(at[0], last), starts.at({at[0] + 1}), from_index(x.numel()));
            return end - starts.at(at);
          })};
}

List unique_results(const Call& c, const Runs& runs) {
  const auto wanted = [&](std::string_view flag, const Tensor& result) {
    return c.flag(flag) ? result : zeros(c.builder(), {0}, DType::Int64);
  };
  return {runs.values, wanted("return_inverse", reshape(runs.of_element, c.self().sizes())),
          wanted("return_counts", runs.lengths)};
}

List unique(const Call& c) {
  const Tensor x = flattened(c.self());
  const Tensor order = sorted_positions(x, 0, false);
  Runs runs = runs_in(elements_at(x, order));
  runs.of_element = c.builder().scatter(runs.of_element, x.sizes(), [&](const Coords& at) {
    return Write{{ir::to_index(order.at(at), x.numel())}, runs.of_element.at(at)};
  });
  return unique_results(c, runs);
}

Tensor bincount(const Call& c) {
  Builder& builder = c.builder();
  const Tensor x = c.self();
  require_rank(x, 1, 1, "self");
  if (!is_integer(x.dtype())) fail("the input must hold integers, not {}", x.dtype());
  Tensor weights = full(builder, x.sizes(), DType::Int32, {builder, ir::boolean(true)});
  if (c.has("weights")) {
    weights = c.tensor("weights");
    require_sizes(weights, x.sizes(), "the weights");
    if (weights.dtype() != DType::Float32) weights = convert(weights, DType::Float64);
  }
  builder.require_le(0, c.size("minlength"), "minlength is negative");
  const Index size = max(past_largest(x), c.size("minlength"));
  const auto write = [&](const Coords& at) {
    const auto [bin, valid] = builder.checked_index(x.at(at), size, false);
    return Write{{bin}, weights.at(at), valid};
  };
  const Tensor bins =
      builder.scatter(zeros(builder, {size}, weights.dtype()), x.sizes(), write, &fn::add);
  return c.has("weights") ? bins : convert(bins, DType::Int64);
}

}  // namespace

std::vector<std::optional<Tensor>> without_masks(
    const Tensor& x, const std::vector<std::optional<Tensor>>& indices) {
  std::vector<std::optional<Tensor>> plain;
  for (const auto& index : indices) {
    if (!index || !is_mask(index)) {
      plain.push_back(index);
      continue;
    }
    if (index->rank() == 0) unsupported("a mask of rank 0 cannot be an index here");
    const int end = count(plain) + index->rank();
    require_rank(x, end, ir::kMaxRank, "the indexed tensor");
    require_sizes(*index, ir::pick(x.sizes(), axis_range(count(plain), end)), "the mask");
    for (const Tensor& axis : coordinates(positions_set(flags_of(*index)), index->sizes()))
      plain.emplace_back(axis);
  }
  return plain;
}

Index total_of(const Tensor& counts) {
  return read_integer(reduce(flattened(counts), {0}, false, DType::Int64,
                             [](const Fiber& fiber) { return fiber.sum(DType::Int64); }),
                      kCount);
}

Index past_largest(const Tensor& positions) {
  const auto past = [](const Fiber& fiber) {
    return fiber.reduce(fn::max, constant(0, DType::Int64), [](const Expr& x, const Index&) {
      return maximum(cast(x, DType::Int64) + 1, 1);  // A negative one needs a bin to miss.
    });
  };
  return read_integer(reduce(flattened(positions), {0}, false, DType::Int64, past), kCount);
}

void define_masks(Registry& r) {
  r.def("nonzero(self)", nonzero);
  r.def("argwhere(self)", nonzero);
  r.def("nonzero_numpy(self)", nonzero_by_axis);
  r.def("where(condition)", nonzero_by_axis);
  r.def("nonzero_static(self, size, fill_value=-1)", [](const Call& c) {
    return coordinate_rows(positions_set(flags_of(c.self()), c.size("size")), c.self().sizes(),
                           c.integer("fill_value"));
  });
  r.def("masked_select(self, mask)", masked_select);
  r.def("_unique2(self, ~sorted=True, return_inverse=False, return_counts=False)", unique);
  r.def("unique_consecutive(self, return_inverse=False, return_counts=False, dim=None)",
        [](const Call& c) { return unique_results(c, runs_in(flattened(c.self()))); });
  r.def("bincount(self, weights=None, minlength=0)", bincount);
}

}  // namespace pumice::ops
