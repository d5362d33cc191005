// Writes at positions that come from data.
#include <algorithm>

#include "ops/families.h"
#include "ops/indexing.h"

namespace pumice::ops {
namespace {

Tensor put(const Tensor& x, const Selection& selection, const ElementAt& value,
           const ir::Function* combine = nullptr) {
  const auto write = [&](const Coords& at) {
    const auto [coords, valid] = selection.place(at);
    return Write{coords, value(at), valid};
  };
  return x.builder().scatter(x, selection.sizes, write, combine);
}

ElementAt always(const Expr& value) {
  return [=](const Coords&) { return value; };
}

/// Merges the values into `x` by one of PyTorch's named reductions.
Tensor put_reduced(const Tensor& x, const Selection& selection, const ElementAt& value,
                   std::string_view name, bool include_self) {
  const DType dtype = x.dtype();
  const auto [function, identity] = [&]() -> std::pair<const ir::Function*, Expr> {
    if (name == "sum" || name == "add" || name == "mean") return {&fn::add, constant(0, dtype)};
    if (name == "prod" || name == "multiply") return {&fn::mul, constant(1, dtype)};
    if (name == "amax" || name == "max") return {&fn::max, ir::lowest(dtype)};
    if (name == "amin" || name == "min") return {&fn::min, ir::highest(dtype)};
    fail("there is no reduction '{}'", name);
  }();
  Tensor merged =
      put(include_self ? x : put(x, selection, always(identity)), selection, value, function);
  if (name != "mean") return merged;
  const Tensor hits = put(zeros(x.builder(), x.sizes(), DType::Int32), selection,
                          always(constant(1, DType::Int32)), &fn::add);
  return x.builder().map(x.sizes(), dtype, [&](const Coords& at) {
    const Expr total = merged.at(at);
    const Expr terms = cast(include_self ? hits.at(at) + 1 : maximum(hits.at(at), 1), total->dtype);
    const Expr mean = total / terms;
    // The mean of integers is rounded down.
    return is_float(dtype) ? mean : where(mean * terms > total, mean - 1, mean);
  });
}

/// Writes as the arguments reduce and include_self say; without them, merges with `combine`.
Tensor put_as_called(const Call& c, const Tensor& x, const Selection& selection,
                     const ElementAt& value, const ir::Function* combine) {
  const Tensor written = c.has("reduce")
                             ? put_reduced(x, selection, value, c.text("reduce"),
                                           !c.has("include_self") || c.flag("include_self"))
                             : put(x, selection, value, combine);
  return reshape(written, c.self().sizes());
}

Tensor scatter(const Call& c, const ir::Function* combine) {
  const Tensor x = at_least(c.self(), 1);
  const int axis = c.axis("dim", x);
  Tensor index = at_least(positions_argument(c, "index"), 1);
  Tensor source = c.tensor(c.has("src") ? "src" : "value");
  // An empty index may have any rank.
  if (index.numel().is(0)) source = index = zeros(c.builder(), Shape(x.rank(), 0), DType::Int64);
  const Selection selection = select_along(x, axis, index);
  if (c.has("value")) source = expand(source, index.sizes());
  source = at_least(source, 1);
  require_rank(source, x.rank(), x.rank(), "src");
  for (int i = 0; i < x.rank(); ++i)
    c.builder().require_le(index.size(i), source.size(i), "the index is larger than src");
  return put_as_called(c, x, selection, [&](const Coords& at) { return source.at(at); }, combine);
}

/// index_copy, index_add and index_reduce.
Tensor put_slices(const Call& c, const ir::Function* combine) {
  const Tensor x = at_least(c.self(), 1);
  const Tensor source = at_least(c.tensor("source"), 1);
  const Selection selection = select_slices(x, c.axis("dim", x), positions_argument(c, "index"));
  require_sizes(source, selection.sizes, "the source");
  const auto value = [&](const Coords& at) {
    const Expr element = source.at(at);
    return c.has("alpha") ? element * cast(c.tensor("alpha").at({}), element->dtype) : element;
  };
  return put_as_called(c, x, selection, value, combine);
}

Tensor index_fill(const Call& c) {
  const Tensor x = at_least(c.self(), 1);
  return put_as_called(c, x,
                       select_slices(x, c.axis("dim", x), positions_argument(c, "index"), true),
                       always(c.tensor("value").at({})), nullptr);
}

/// For each element of a mask in row-major order, how many are set up to and including it.
Tensor running_count(const Tensor& mask) {
  const Tensor ones = convert(convert(flattened(mask), DType::Bool), DType::Int32);
  return mask.builder().scan(ones, 0, fn::add, constant(0, DType::Int32));
}

/// x[..., mask] = values. No size depends on data, since each element asks whether it is chosen.
Tensor put_masked(const Tensor& x, int start, const Tensor& mask, const Tensor& values,
                  bool accumulate) {
  Builder& builder = x.builder();
  const int end = start + mask.rank();
  require_rank(x, end, ir::kMaxRank, "the indexed tensor");
  require_sizes(mask, ir::pick(x.sizes(), axis_range(start, end)), "the mask");
  const auto around = [&](const Coords& all, const Index& middle) {
    return joined(joined(first(all, start), {middle}), last(all, x.rank() - end));
  };
  const Tensor raised = at_least(values, x.rank() - mask.rank() + 1);
  const Index& entries = raised.size(start);
  const Tensor source = expand(raised, around(x.sizes(), entries));
  const Tensor counts = running_count(mask);
  return builder.map(x.sizes(), x.dtype(), [&](const Coords& at) {
    const Coords point = ir::pick(at, axis_range(start, end));
    Expr chosen = cast(mask.at(point), DType::Bool);
    Index entry;
    if (!entries.is(1)) {
      entry = ir::to_index(counts.at({ir::flatten(point, mask.sizes())}) - 1, entries);
      chosen = chosen & builder.checked(equal(counts.at({mask.numel() - 1}), from_index(entries)),
                                        "the mask does not select as many elements as are given");
    }
    const Expr value = cast(source.at(around(at, entry)), x.dtype());
    return guard(chosen, accumulate ? x.at(at) + value : value, x.at(at));
  });
}

Tensor index_put(const Call& c) {
  const Tensor x = c.self();
  const auto indices = index_list(c);
  const bool accumulate = c.flag("accumulate");
  Tensor values = c.tensor("values");
  const auto mask = std::ranges::find_if(indices, is_mask);
  if (mask != indices.end() &&
      std::ranges::count_if(indices, [](const auto& index) { return index.has_value(); }) == 1) {
    return put_masked(x, static_cast<int>(mask - indices.begin()), **mask, values, accumulate);
  }
  const Selection selection = select_advanced(x, indices);
  while (values.rank() > count(selection.sizes) && values.size(0).is(1))
    values = select(values, 0, 0);
  values = expand(values, selection.sizes);
  return put(
      x, selection, [&](const Coords& at) { return values.at(at); },
      accumulate ? &fn::add : nullptr);
}

Tensor put_flat(const Call& c) {
  const Tensor x = flattened(c.self());
  const Tensor index = flattened(c.tensor("index"));
  const Tensor source = reshape(c.tensor("source"), index.sizes());
  return put_as_called(
      c, x, select_advanced(x, {index}), [&](const Coords& at) { return source.at(at); },
      c.flag("accumulate") ? &fn::add : nullptr);
}

Tensor masked_scatter(const Call& c) {
  Builder& builder = c.builder();
  const Shape sizes = broadcast_shapes(builder, c.self().sizes(), c.tensor("mask").sizes());
  const Tensor x = expand(c.self(), sizes);
  const Tensor mask = expand(c.tensor("mask"), sizes);
  const Tensor source = flattened(c.tensor("source"));
  const Tensor counts = running_count(mask);
  return builder.map(sizes, x.dtype(), [&](const Coords& at) {
    const auto [position, valid] =
        builder.checked_index(counts.at({ir::flatten(at, sizes)}) - 1, source.numel(), false);
    const Expr value = guard(valid, cast(source.at({position}), x.dtype()), x.at(at));
    return guard(cast(mask.at(at), DType::Bool), value, x.at(at));
  });
}

}  // namespace

void define_scatters(Registry& r) {
  const auto overwrite = [](const Call& c) { return scatter(c, nullptr); };
  r.def("scatter.src(self, dim, index, tensor src)", overwrite);
  r.def("scatter.value(self, dim, index, value)", overwrite);
  r.def("scatter.reduce(self, dim, index, tensor src, reduce)", overwrite);
  r.def("scatter.value_reduce(self, dim, index, value, reduce)", overwrite);
  r.def("scatter_reduce.two(self, dim, index, src, reduce, include_self=True)", overwrite);
  r.def("scatter_add(self, dim, index, src)", [](const Call& c) { return scatter(c, &fn::add); });

  r.def("index_copy(self, dim, index, source)",
        [](const Call& c) { return put_slices(c, nullptr); });
  r.def("index_add(self, dim, index, source, alpha=1)",
        [](const Call& c) { return put_slices(c, &fn::add); });
  r.def("index_reduce(self, dim, index, source, reduce, include_self=True)",
        [](const Call& c) { return put_slices(c, nullptr); });
  r.def("index_fill.int_Scalar|int_Tensor(self, dim, index, value)", index_fill);

  r.def("index_put(self, indices, values, accumulate=False)", index_put);
  r.def("_unsafe_index_put(self, indices, values, accumulate=False)", index_put);
  r.def("_index_put_impl(self, indices, values, accumulate=False, ~unsafe=False)", index_put);
  r.def("put(self, index, source, accumulate=False)", put_flat);
  r.def("masked_scatter(self, mask, source)", masked_scatter);
}

}  // namespace pumice::ops
