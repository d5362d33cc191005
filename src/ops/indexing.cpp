// Reads and writes at positions that come from data.
#include "ops/families.h"

namespace pumice::ops {
namespace {

Tensor embedding(const Call& c) {
  const Tensor table = c.tensor("weight");
  const Tensor indices = c.tensor("indices");
  require_rank(table, 2, 2, "the weight");
  return c.builder().map(
      joined(indices.sizes(), {table.size(1)}), table.dtype(), [&](const Coords& at) {
        const auto [row, valid] =
            c.builder().checked_index(indices.at(first(at, indices.rank())), table.size(0), false);
        return guard(valid, table.at({row, at.back()}), ir::constant(0, table.dtype()));
      });
}

Tensor scatter_add(const Call& c) {
  const Tensor x = c.self();
  const Tensor index = c.tensor("index");
  const Tensor source = c.tensor("src");
  const int axis = c.axis("dim", x);
  require_rank(index, x.rank(), x.rank(), "the index");
  for (int i = 0; i < x.rank(); ++i) {
    c.builder().require_le(index.size(i), source.size(i), "the index is larger than src");
    if (i != axis)
      c.builder().require_le(index.size(i), x.size(i), "the index is larger than self");
  }
  const auto write = [&](const Coords& at) {
    const auto [position, valid] =
        c.builder().checked_index(index.at(at), x.rank() > 0 ? x.size(axis) : 1, false);
    return Write{replaced(at, axis, position), source.at(at), valid};
  };
  return c.builder().scatter(x, index.sizes(), write, &fn::add);
}

}  // namespace

void define_indexing(Registry& r) {
  r.def("embedding(weight, indices, ~padding_idx=-1, ~scale_grad_by_freq=False, ~sparse=False)",
        embedding);
  r.def("scatter_add(self, dim, index, src)", scatter_add);
}

}  // namespace pumice::ops
