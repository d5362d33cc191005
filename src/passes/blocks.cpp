#include "passes/blocks.h"

#include "ir/analysis.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

/// The columns and the depth of a block.
constexpr int kBlock = 32;

}  // namespace

bool has_fragments_for(DType operands, const Capabilities& caps) {
  return item_size(operands) == 2 &&
         (caps.emulates_fragments || (caps.fragments && caps.has_matrix_for(operands)));
}

bool is_tiled(const Value& value) {
  constexpr int kMostMatvecRows = 8;
  const Matmul* matmul = value.as<Matmul>();
  if (matmul == nullptr || matmul->columns.size() != 1) return false;
  const int column = matmul->columns[0];
  return value.layout.order.back() == column && provably_le(kBlock, value.sizes[column]) &&
         provably_le(kBlock, extent_of(matmul->k)) &&
         provably_lt(kMostMatvecRows, product(pick(value.sizes, matmul->rows)));
}

Outlined in_blocks(const Value& value) {
  const Matmul& matmul = *value.as<Matmul>();
  const int column = matmul.columns[0];
  const Coords axes = axes_of(value.sizes);
  const Index& n = axes[column];
  Coords batch;
  Shape sizes;
  for (const int axis : value.layout.order) {
    if (axis == column || !uses_var(matmul.b, axis)) continue;
    batch.push_back(axes[axis]);
    sizes.push_back(value.sizes[axis]);
  }
  const Index depth = extent_of(matmul.k);
  sizes.insert(sizes.end(),
               {ceil_div(depth, kBlock), ceil_div(extent_of(n), kBlock), 4, kBlock / 4, kBlock});
  const Coords own = axes_of(sizes);
  const std::span inner = std::span(own).last(5);
  const Index own_k = inner[0] * kBlock + inner[4];
  const Index own_n = inner[1] * kBlock + inner[3] * 4 + inner[2];
  const Expr element = substitute(matmul.b, [&](const Atom& atom) -> std::optional<Index> {
    if (atom.hash == matmul.k.as_atom()->hash) return own_k;
    if (atom.hash == n.as_atom()->hash) return own_n;
    for (int i = 0; i < count(batch); ++i)
      if (atom.hash == batch[i].as_atom()->hash) return own[i];
    return {};
  });
  const Expr body =
      guard(less(own_k, depth) & less(own_n, extent_of(n)), element, constant(0, element->dtype));
  batch.insert(batch.end(),
               {matmul.k / kBlock, n / kBlock, n % 4, n / 4 % (kBlock / 4), matmul.k % kBlock});
  return {{.primitive = Map{body}, .dtype = body->dtype, .sizes = sizes}, batch};
}

}  // namespace pumice::passes
