// Reads at positions that come from data.
#include "ops/indexing.h"

#include <algorithm>

#include "ops/families.h"

namespace pumice::ops {
namespace {

void require_positions(const Tensor& index) {
  if (index.dtype() == DType::Int64 || index.dtype() == DType::Int32 || index.numel().is(0)) return;
  fail("indices must be int64 or int32, not {}", index.dtype());
}

Tensor index(const Call& c) { return gather(c.self(), select_advanced(c.self(), index_list(c))); }

Tensor gather_along(const Call& c) {
  const Tensor x = at_least(c.self(), 1);
  const Tensor index = positions_argument(c, "index");
  const int axis = c.axis("dim", x);
  if (index.numel().is(0)) return zeros(c.builder(), index.sizes(), x.dtype());
  return reshape(gather(x, select_along(x, axis, at_least(index, 1))), index.sizes());
}

Tensor take_along_dim(const Call& c) {
  const bool flat = !c.has("dim");
  const Tensor x = flat ? flattened(c.self()) : c.self();
  const Tensor given = positions_argument(c, "indices");
  const Tensor index = flat ? flattened(given) : given;
  const int axis = flat ? 0 : c.axis("dim", x);
  require_rank(index, x.rank(), x.rank(), "the indices");
  const Shape common =
      broadcast_shapes(c.builder(), replaced(x.sizes(), axis, 1), replaced(index.sizes(), axis, 1));
  const Tensor source = expand(x, replaced(common, axis, x.size(axis)));
  return gather(
      source,
      select_along(source, axis, expand(index, replaced(common, axis, index.size(axis))), true));
}

Tensor index_select(const Call& c) {
  const Tensor x = at_least(c.self(), 1);
  const Tensor picked =
      gather(x, select_slices(x, c.axis("dim", x), positions_argument(c, "index")));
  return c.self().rank() == 0 ? reshape(picked, {}) : picked;
}

Tensor one_hot(const Call& c) {
  const Tensor x = positions_argument(c, "self");
  const Index classes = c.size("num_classes").is(-1) ? past_largest(x) : c.size("num_classes");
  return c.builder().map(joined(x.sizes(), {classes}), DType::Int64, [&](const Coords& at) {
    const auto [position, valid] =
        c.builder().checked_index(x.at(first(at, x.rank())), classes, false);
    return valid & ir::in_range(position - at.back(), 1);
  });
}

/// Each position of the vector `repeats`, as often as it says.
Tensor repeated_positions(const Call& c, const Tensor& repeats) {
  require_rank(repeats, 1, 1, "repeats");
  Builder& builder = c.builder();
  const Index size = c.has("output_size") ? c.size("output_size") : total_of(repeats);
  const Tensor totals = builder.scan(repeats, 0, fn::add, constant(0, repeats.dtype()));
  const Tensor ends = builder.map(repeats.sizes(), repeats.dtype(), [&](const Coords& at) {
    const Expr total = totals.at({repeats.size(0) - 1});
    const Expr valid =
        builder.checked((repeats.at(at) >= 0) & equal(total, from_index(size, total->dtype)),
                        "the repeats must not be negative, and must add up to output_size");
    return where(valid, totals.at(at), total);
  });
  return convert(count_started(ends, size), repeats.dtype());
}

Tensor repeat_by_tensor(const Call& c) {
  const Tensor x = c.has("dim") ? at_least(c.self(), 1) : flattened(c.self());
  const int axis = c.has("dim") ? c.axis("dim", x) : 0;
  const Tensor repeats = expand(positions_argument(c, "repeats"), {x.size(axis)});
  return gather(x, select_slices(x, axis, repeated_positions(c, repeats)));
}

}  // namespace

Tensor positions_argument(const Call& c, std::string_view name) {
  require_positions(c.tensor(name));
  return c.tensor(name);
}

std::vector<std::optional<Tensor>> index_list(const Call& c) {
  const auto* list = std::get_if<List>(&c.item("indices"));
  if (list == nullptr) fail("the argument indices must be a list of tensors");
  std::vector<std::optional<Tensor>> indices;
  for (const Item& entry : *list) {
    indices.push_back(as_tensor(c.builder(), entry));
    if (!indices.back() && !entry.is_none()) fail("an index must be a tensor or None");
  }
  return indices;
}

Selection select_advanced(const Tensor& x, const std::vector<std::optional<Tensor>>& indices) {
  if (std::ranges::any_of(indices, is_mask)) return select_advanced(x, without_masks(x, indices));
  if (count(indices) > x.rank())
    fail("{} indices for a tensor of rank {}", count(indices), x.rank());
  std::vector<int> indexed;
  std::vector<int> kept;
  Shape common;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool given = axis < count(indices) && indices[axis];
    (given ? indexed : kept).push_back(axis);
    if (!given) continue;
    require_positions(*indices[axis]);
    common = broadcast_shapes(x.builder(), common, indices[axis]->sizes());
  }
  if (indexed.empty()) fail("there is no index");
  // The indices' axes take the place of the indexed ones if those adjoin, and else come first.
  const int start = indexed.back() - indexed.front() + 1 == count(indexed) ? indexed.front() : 0;
  Shape sizes = ir::pick(x.sizes(), kept);
  sizes.insert(sizes.begin() + start, common.begin(), common.end());
  return {sizes, [=](const Coords& at) {
            Selection::Place place{Coords(x.rank()), ir::boolean(true)};
            for (int i = 0; i < count(kept); ++i)
              place.coords[kept[i]] = at[i < start ? i : i + count(common)];
            const Coords point = last(first(at, start + count(common)), count(common));
            for (const int axis : indexed) {
              const auto [position, valid] =
                  x.builder().checked_index(indices[axis]->broadcast_at(point), x.size(axis), true);
              place.coords[axis] = position;
              place.valid = place.valid & valid;
            }
            return place;
          }};
}

Selection select_along(const Tensor& x, int axis, const Tensor& index, bool wraps) {
  require_rank(index, x.rank(), x.rank(), "the index");
  for (int i = 0; i < x.rank(); ++i)
    if (i != axis)
      x.builder().require_le(index.size(i), x.size(i), "the index is larger than self");
  return {index.sizes(), [=](const Coords& at) {
            const auto [position, valid] =
                x.builder().checked_index(index.at(at), x.size(axis), wraps);
            return Selection::Place{replaced(at, axis, position), valid};
          }};
}

Selection select_slices(const Tensor& x, int axis, const Tensor& index, bool wraps) {
  require_rank(index, 0, 1, "the index");
  const Shape along = replaced(Shape(x.rank(), 1), axis, index.numel());
  const Shape sizes = replaced(x.sizes(), axis, index.numel());
  return select_along(x, axis, expand(reshape(index, along), sizes), wraps);
}

Tensor gather(const Tensor& x, const Selection& selection) {
  return x.builder().map(selection.sizes, x.dtype(), [&](const Coords& at) {
    const auto [coords, valid] = selection.place(at);
    return guard(valid, x.at(coords), constant(0, x.dtype()));
  });
}

Tensor count_started(const Tensor& starts, const Index& size) {
  Builder& builder = starts.builder();
  const auto mark = [&](const Coords& at) {
    const Expr start = starts.at(at);
    return Write{{ir::to_index(start, size)},
                 constant(1, DType::Int32),
                 (start >= 0) & (start < from_index(size, start->dtype))};
  };
  const Tensor marks =
      builder.scatter(zeros(builder, {size}, DType::Int32), starts.sizes(), mark, &fn::add);
  return builder.scan(marks, 0, fn::add, constant(0, DType::Int32));
}

void define_indexing(Registry& r) {
  r.def("index.Tensor(self, indices)", index);
  r.def("_unsafe_index.Tensor(self, indices)", index);
  r.def("index_select(self, dim, index)", index_select);
  r.def("gather(self, dim, index, ~sparse_grad=False)", gather_along);
  r.def("take_along_dim(self, indices, dim=None)", take_along_dim);
  r.def("take(self, index)", [](const Call& c) {
    const Tensor x = flattened(c.self());
    return gather(x, select_advanced(x, {c.tensor("index")}));
  });
  r.def("one_hot(self, num_classes=-1)", one_hot);
  r.def("repeat_interleave.Tensor(repeats, *, output_size=None)",
        [](const Call& c) { return repeated_positions(c, positions_argument(c, "repeats")); });
  r.def("repeat_interleave.self_Tensor(self, repeats, dim=None, output_size=None)",
        repeat_by_tensor);
}

}  // namespace pumice::ops
