// Matmuls.
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The product of the arguments `left` and `right`, which must have the given ranks.
Tensor product_of(const Call& c, const char* left, int left_rank, const char* right,
                  int right_rank) {
  require_rank(c.tensor(left), left_rank, left_rank, left);
  require_rank(c.tensor(right), right_rank, right_rank, right);
  if (left_rank == 3)
    c.builder().require_equal(c.tensor(left).size(0), c.tensor(right).size(0), "the batch sizes");
  return matmul(c.tensor(left), c.tensor(right));
}

/// beta * self + alpha * product. With a beta of zero, NaNs in self do not spread.
Tensor accumulate(const Call& c, const Tensor& product) {
  const DType dtype = product.dtype();
  return elementwise(
      {product, c.tensor("alpha"), expand(c.self(), product.sizes()), c.tensor("beta")}, dtype,
      dtype, [](const Exprs& x) { return x[3].is(0) ? x[0] * x[1] : x[0] * x[1] + x[2] * x[3]; });
}

Tensor with_bias(const Call& c, const Tensor& y) {
  if (!c.has("bias")) return y;
  return elementwise({y, c.tensor("bias")}, y.dtype(), y.dtype(),
                     [](const Exprs& x) { return x[0] + x[1]; });
}

Tensor outer(const Tensor& a, const Tensor& b) {
  require_rank(a, 1, 1, "the left operand");
  require_rank(b, 1, 1, "the right operand");
  const DType dtype = result_type({a, b});
  return elementwise({unsqueeze(a, 1), b}, dtype, dtype,
                     [](const Exprs& x) { return x[0] * x[1]; });
}

/// The operands are float8, and each has a scale: one, or one for each of its lines.
Tensor scaled_matmul(const Call& c) {
  const Tensor a = c.self();
  const Tensor b = c.tensor("mat2");
  require_rank(a, 2, 2, "self");
  require_sizes(b, {a.size(1), b.size(-1)}, "mat2");
  if (!is_float8(a.dtype()) || !is_float8(b.dtype()))
    fail("the operands must be float8, not {} and {}", a.dtype(), b.dtype());
  const Tensor sums = c.builder().matmul(
      {a.size(0), b.size(1)}, DType::Float32, {a.size(1)}, [&](const Coords& at, const Coords& k) {
        return std::pair(a.at({at[0], k[0]}), b.at({k[0], at[1]}));
      });
  const auto scale = [&](const char* name, const Shape& lines) {
    const Tensor given = c.tensor(name);
    if (!given.numel().is(1) && (given.rank() != 2 || !given.size(lines[0].is(1) ? 0 : 1).is(1)))
      unsupported("scales by block are not supported");
    return given.numel().is(1) ? reshape(given, {}) : expand(given, lines);
  };
  std::vector operands{sums, scale("scale_a", {a.size(0), 1}), scale("scale_b", {1, b.size(1)})};
  if (c.has("bias")) operands.push_back(c.tensor("bias"));
  return elementwise(operands, DType::Float32, c.dtype("out_dtype", a.dtype()), [](const Exprs& x) {
    return x.size() > 3 ? x[0] * x[1] * x[2] + x[3] : x[0] * x[1] * x[2];
  });
}

List linear_backward(const Call& c) {
  const Tensor x = c.self();
  const Tensor weight = c.tensor("weight");
  const Tensor gradient = c.tensor("grad_output");
  require_rank(weight, 2, 2, "the weight");
  require_rank(x, 2, ir::kMaxRank, "the input");
  const Shape rows = first(x.sizes(), x.rank() - 1);
  require_sizes(x, joined(rows, {weight.size(1)}), "the input");
  require_sizes(gradient, joined(rows, {weight.size(0)}), "the gradient");
  const std::vector<int64_t> wanted = c.integers("output_mask", 3);
  List results(3);
  if (wanted[0] != 0) results[0] = matmul(gradient, weight);
  if (wanted[1] != 0) {
    results[1] = c.builder().matmul(
        weight.sizes(), weight.dtype(), rows, [&](const Coords& at, const Coords& k) {
          return std::pair(gradient.at(joined(k, {at[0]})), x.at(joined(k, {at[1]})));
        });
  }
  if (wanted[2] != 0)
    results[2] = reduce(gradient, axis_range(0, count(rows)), false, gradient.dtype(),
                        [&](const Fiber& fiber) { return fiber.sum(gradient.dtype()); });
  return results;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  require_rank(a, 1, ir::kMaxRank, "the left operand");
  require_rank(b, 1, ir::kMaxRank, "the right operand");
  if (a.rank() == 1) {
    const Tensor product = matmul(unsqueeze(a, 0), b);
    return select(product, product.rank() - std::min(b.rank(), 2), 0);
  }
  if (b.rank() == 1) return select(matmul(a, unsqueeze(b, 1)), a.rank() - 1, 0);
  if (a.dtype() != b.dtype()) fail("the operands are {} and {}", a.dtype(), b.dtype());
  Builder& builder = a.builder();
  builder.require_equal(a.size(-1), b.size(-2), "inner sizes");
  const Shape batch =
      broadcast_shapes(builder, first(a.sizes(), a.rank() - 2), first(b.sizes(), b.rank() - 2));
  const int row = count(batch);
  return builder.matmul(joined(batch, {a.size(-2), b.size(-1)}), a.dtype(), {a.size(-1)},
                        [&](const Coords& at, const Coords& k) {
                          return std::pair(a.broadcast_at(replaced(at, row + 1, k[0])),
                                           b.broadcast_at(replaced(at, row, k[0])));
                        });
}

void define_matmuls(Registry& r) {
  r.def("matmul(self, other)", [](const Call& c) { return matmul(c.self(), c.tensor("other")); });
  r.def("mm(self, mat2)", [](const Call& c) { return product_of(c, "self", 2, "mat2", 2); });
  r.def("bmm(self, mat2)", [](const Call& c) { return product_of(c, "self", 3, "mat2", 3); });
  r.def("mv(self, vec)", [](const Call& c) { return product_of(c, "self", 2, "vec", 1); });
  r.def("dot(self, tensor)", [](const Call& c) { return product_of(c, "self", 1, "tensor", 1); });
  r.def("addmm(self, mat1, mat2, beta=1, alpha=1)",
        [](const Call& c) { return accumulate(c, product_of(c, "mat1", 2, "mat2", 2)); });
  r.def("addmv(self, mat, vec, beta=1, alpha=1)",
        [](const Call& c) { return accumulate(c, product_of(c, "mat", 2, "vec", 1)); });
  r.def("baddbmm(self, batch1, batch2, beta=1, alpha=1)",
        [](const Call& c) { return accumulate(c, product_of(c, "batch1", 3, "batch2", 3)); });
  r.def("addr(self, vec1, vec2, beta=1, alpha=1)", [](const Call& c) {
    const DType dtype = result_type({c.self(), c.tensor("vec1"), c.tensor("vec2")});
    return accumulate(c, convert(outer(c.tensor("vec1"), c.tensor("vec2")), dtype));
  });
  r.def("addbmm(self, batch1, batch2, beta=1, alpha=1)", [](const Call& c) {
    const Tensor a = c.tensor("batch1");
    const Tensor b = c.tensor("batch2");
    require_sizes(b, {a.size(0), a.size(-1), b.size(-1)}, "batch2");
    return accumulate(c, einsum("bik,bkj->ij", {a, b}));
  });
  r.def("vdot(self, other)", [](const Call& c) { return product_of(c, "self", 1, "other", 1); });
  for (const char* name : {"outer", "ger"}) {
    r.def(fmt::format("{}(self, vec2)", name),
          [](const Call& c) { return outer(c.self(), c.tensor("vec2")); });
  }
  r.def("bilinear(input1, input2, weight, bias=None)", [](const Call& c) {
    return with_bias(c, einsum("...i,oij,...j->...o",
                               {c.tensor("input1"), c.tensor("weight"), c.tensor("input2")}));
  });
  r.def("linear(input, weight, bias=None)", [](const Call& c) {
    const Tensor weight = c.tensor("weight");
    require_rank(weight, 1, 2, "the weight");
    return with_bias(c, matmul(c.self(), transpose(weight, 0, -1)));
  });
  r.def(
      "_scaled_mm(self, mat2, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None, "
      "~use_fast_accum=False)",
      scaled_matmul);
  r.def("linear_backward(self, grad_output, weight, output_mask)", linear_backward);
}

}  // namespace pumice::ops
