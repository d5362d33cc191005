// Variances, vector norms, distances and logsumexp.
#include <cmath>

#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Expr correction_of(const Call& c, DType dtype) {
  if (c.has("correction")) return scalar(c, "correction", dtype);
  return constant(!c.has("unbiased") || c.flag("unbiased") ? 1 : 0, dtype);
}

/// In two passes, since the mean of the squares less the square of the mean cancels.
Build variance(bool root, bool with_mean) {
  return [=](const Call& c) -> Item {
    const Tensor x = c.self();
    const DType dtype = x.dtype();
    if (!is_float(dtype)) fail("a variance needs a float type, not {}", dtype);
    const Reduction over(c, x);
    const ElementAt mean = over.mean(dtype, elements_of(x));
    const ElementAt squares = over.sum(dtype, [&](const Coords& at) {
      const Expr deviation = x.at(at) - mean(at);
      return deviation * deviation;
    });
    const Expr freedom =
        maximum(from_index(over.length(), compute_type(dtype)) - correction_of(c, dtype), 0);
    Tensor spread = over.finish(dtype, [&](const Coords& at) {
      const Expr value = squares(at) / freedom;
      return root ? call(fn::sqrt, {value}) : value;
    });
    return with_mean ? Item(List{spread, over.finish(dtype, mean)}) : Item(spread);
  };
}

Tensor p_norm(const Reduction& over, double p, DType dtype, const ElementAt& element) {
  if (!is_float(dtype)) fail("a norm needs a float type, not {}", dtype);
  const ElementAt size = [&](const Coords& at) { return magnitude(element(at)); };
  if (std::isinf(p)) {
    return over.finish(dtype, p > 0 ? over.reduce(fn::max, constant(0, dtype), size)
                                    : over.extreme(fn::min, dtype, size));
  }
  const ElementAt total = over.sum(dtype, [&](const Coords& at) {
    if (p == 0) return cast(element(at), DType::Bool);
    return power(p == 2 ? element(at) : size(at), constant(p, dtype));
  });
  return over.finish(dtype, [&](const Coords& at) {
    return p == 0 ? total(at) : power(total(at), constant(1 / p, dtype));
  });
}

Tensor vector_norm(const Call& c, double p) {
  const DType dtype = c.dtype("dtype", c.self().dtype());
  const Tensor x = dtype == c.self().dtype() ? c.self() : convert(c.self(), dtype);
  return p_norm(Reduction(c, x), p, dtype, elements_of(x));
}

/// The norms along the last axis of `sizes`.
Tensor distances(const Call& c, const Shape& sizes, const ElementAt& difference) {
  const double p = c.real("p");
  if (!(p >= 0)) fail("p must not be negative, but is {}", p);
  return p_norm(Reduction(c.builder(), sizes, {count(sizes) - 1}, false), p, c.self().dtype(),
                difference);
}

Tensor cdist(const Call& c) {
  require_rank(c.tensor("x1"), 2, ir::kMaxRank, "x1");
  require_rank(c.tensor("x2"), 2, ir::kMaxRank, "x2");
  const Tensor a = unsqueeze(c.tensor("x1"), c.tensor("x1").rank() - 1);
  const Tensor b = unsqueeze(c.tensor("x2"), c.tensor("x2").rank() - 2);
  c.builder().require_equal(a.size(-1), b.size(-1), "the widths of x1 and x2");
  return distances(c, broadcast_shapes(c.builder(), a.sizes(), b.sizes()),
                   [&](const Coords& at) { return a.broadcast_at(at) - b.broadcast_at(at); });
}

/// n (n + 1) / 2, without overflow on the way.
Expr triangular(const Expr& n) { return (n + 1) / 2 * (n | 1); }

Tensor pdist(const Call& c) {
  const Tensor x = c.self();
  require_rank(x, 2, 2, "the input");
  const Index& rows = x.size(0);
  const Index pairs = rows * (rows - 1) / 2;
  return distances(c, {pairs, x.size(1)}, [&](const Coords& at) {
    // Counted from the end, the rows of the upper triangle have 1, 2, 3, ... pairs.
    const Expr pair = from_index(pairs - 1 - at[0]);
    const Expr nearest = cast(call(fn::sqrt, {cast(pair, DType::Float32) * 2}), DType::Int32);
    const Expr row = where(triangular(nearest) > pair, nearest - 1, nearest);
    const Expr end = from_index(rows - 1);
    return x.at({ir::to_index(end - 1 - row, rows), at[1]}) -
           x.at({ir::to_index(end - (pair - triangular(row)), rows), at[1]});
  });
}

Tensor dist(const Call& c) {
  const std::vector operands{c.self(), c.tensor("other")};
  const DType dtype = result_type(operands);
  const Tensor gap =
      elementwise(operands, dtype, dtype, [](const Exprs& x) { return x[0] - x[1]; });
  return p_norm(Reduction(c, gap), c.real("p"), dtype, elements_of(gap));
}

Tensor cosine_similarity(const Call& c) {
  const DType dtype = result_type({c.tensor("x1"), c.tensor("x2")});
  if (!is_float(dtype)) fail("a cosine needs a float type, not {}", dtype);
  const Shape sizes = broadcast_shapes(c.builder(), c.tensor("x1").sizes(), c.tensor("x2").sizes());
  const Tensor a = expand(convert(c.tensor("x1"), dtype), sizes);
  const Tensor b = expand(convert(c.tensor("x2"), dtype), sizes);
  const Reduction over(c, a);
  const auto dot = [&](const Tensor& x, const Tensor& y) {
    return over.sum(dtype, [=](const Coords& at) { return x.at(at) * y.at(at); });
  };
  return over.finish(dtype, [&](const Coords& at) {
    const auto length = [&](const Tensor& x) {
      return maximum(call(fn::sqrt, {dot(x, x)(at)}), c.real("eps"));
    };
    return dot(a, b)(at) / length(a) / length(b);
  });
}

Tensor logsumexp(const Call& c) {
  const DType dtype = to_float(c.builder(), c.self().dtype());
  const Tensor x = convert(c.self(), dtype);
  const Reduction over(c, x);
  const ElementAt largest = over.extreme(fn::max, dtype, elements_of(x));
  // Kept as a tensor, so that both of its uses share one reduction.
  const Tensor shift =
      c.builder().map(over.kept_sizes(), compute_type(dtype), [&](const Coords& at) {
        const Expr top = largest(at);
        return where(is_infinite(top), number_like(0, top), top);
      });
  const ElementAt total = over.sum(
      dtype, [&](const Coords& at) { return call(fn::exp, {x.at(at) - shift.broadcast_at(at)}); });
  return over.finish(dtype,
                     [&](const Coords& at) { return call(libm::log, {total(at)}) + shift.at(at); });
}

}  // namespace

void define_statistics(Registry& r) {
  for (const std::string_view name : {"var", "std", "var_mean", "std_mean"}) {
    const Build build = variance(name.starts_with("std"), name.ends_with("mean"));
    r.def(fmt::format("{}(self, unbiased=True)", name), build);
    r.def(fmt::format("{}.dim(self, dim, unbiased=True, keepdim=False)", name), build);
    r.def(fmt::format("{}.correction(self, dim=None, correction=None, keepdim=False)", name),
          build);
  }
  r.def("linalg_vector_norm(self, ord=2, dim=None, keepdim=False, dtype=None)",
        [](const Call& c) { return vector_norm(c, c.real("ord")); });
  const Build norm = [](const Call& c) { return vector_norm(c, c.has("p") ? c.real("p") : 2); };
  r.def("norm.Scalar(self, p=2)", norm);
  r.def("norm.ScalarOpt_dim(self, p, dim, keepdim=False)", norm);
  r.def("norm.ScalarOpt_dim_dtype(self, p, dim, keepdim, dtype)", norm);
  // The mode only says whether PyTorch may trade accuracy for a matmul.
  r.def("cdist(x1, x2, p=2, ~compute_mode=None)", cdist);
  r.def("_cdist_forward(x1, x2, p, ~compute_mode)", cdist);
  r.def("pdist(self, p=2)", pdist);
  r.def("_pdist_forward(self, p=2)", pdist);
  r.def("dist(self, other, p=2)", dist);
  r.def("cosine_similarity(x1, x2, dim=1, eps=1e-08)", cosine_similarity);
  r.def("logsumexp(self, dim, keepdim=False)", logsumexp);
}

}  // namespace pumice::ops
