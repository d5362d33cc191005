// Factorizations by elimination, and the solutions, inverses and determinants that follow from
// them.
#include "builder/elimination.h"
#include "builder/reduction.h"
#include "ir/analysis.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Tensor matrices(const Call& c, std::string_view name) {
  Tensor x = c.tensor(name);
  require_rank(x, 2, ir::kMaxRank, name);
  if (real_of(x.dtype()) != DType::Float32 && real_of(x.dtype()) != DType::Float64)
    fail("{} must be float32, float64 or complex, not {}", name, x.dtype());
  return x;
}

Tensor square(const Call& c, std::string_view name) {
  Tensor x = matrices(c, name);
  c.builder().require_equal(x.size(-2), x.size(-1), "the rows and the columns");
  return x;
}

Tensor beside(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) fail("the two sides are {} and {}", a.dtype(), b.dtype());
  return b;
}

Tensor transposed(const Tensor& x) { return transpose(x, -2, -1); }
Tensor adjoint(const Tensor& x) { return transposed(x).conjugated(); }
Tensor diagonal_of(const Tensor& x) { return diagonal(x, 0, -2, -1); }

Tensor identity_like(const Tensor& a) {
  return convert(a.builder().map(a.sizes(), DType::Bool,
                                 [](const Coords& at) {
                                   return ir::in_range(at.back() - at[at.size() - 2], 1);
                                 }),
                 a.dtype());
}

Tensor triangle_of(const Tensor& x, Triangle triangle) {
  return map_numbers(x.builder(), x.sizes(), x.dtype(), [&](const Coords& at) {
    const Index above = at.back() - at[at.size() - 2];
    const Expr outside = ir::less(triangle.upper ? above : -above, triangle.unit_diagonal ? 1 : 0);
    return where(outside, Complex{cast(ir::in_range(above, 1), real_of(x.dtype()))},
                 number_at(x, at));
  });
}

/// LAPACK's `info`: the first place on the diagonal that is at fault, from 1, or else 0.
Tensor first_fault(const Tensor& factor, const std::function<Expr(const Complex&)>& is_fault) {
  const Tensor line = diagonal_of(factor);
  const Reduction over(factor.builder(), line.sizes(), {line.rank() - 1}, false);
  const Expr none = ir::highest(DType::Int32);
  const ElementAt found = over.reduce(fn::min, none, [&](const Coords& at) {
    return where(is_fault(number_at(line, at)), from_index(at.back() + 1), none);
  });
  return over.finish(DType::Int32, [&](const Coords& at) {
    const Expr place = found(at);
    return where(equal(place, none), number_like(0, place), place);
  });
}

void require_no_fault(const Tensor& info, const std::string& message) {
  const Tensor any = apply_builtin("aten.any.default", {info});
  const Tensor none = apply_builtin("aten.logical_not.default", {any});
  apply(info.builder(), builtin_operators().find("aten._assert_async.msg", {}).value(),
        {{"", none}, {"", message}});
}

/// The forms without `_ex` always check, and give only the first result.
Item checked(const Call& c, List results, const std::string& message) {
  if (!c.has("check_errors") || c.flag("check_errors"))
    require_no_fault(std::get<Tensor>(results.back()), message);
  return c.has("check_errors") ? Item(results) : results[0];
}

constexpr const char* kSingular = "a matrix is singular";

Item cholesky(const Call& c) {
  const bool upper = c.flag("upper");
  const Tensor a = square(c, "self");
  const Tensor lower = triangle_of(factor_cholesky(upper ? adjoint(a) : a), {});
  return checked(c,
                 {upper ? clone(adjoint(lower)) : lower,
                  first_fault(lower, [](const Complex& z) { return ~(z.real > 0); })},
                 "a matrix is not positive-definite");
}

Tensor cholesky_solve(const Tensor& factor, bool upper, const Tensor& b) {
  const Tensor lower = upper ? adjoint(factor) : factor;
  return solve_triangular(adjoint(lower), {.upper = true},
                          solve_triangular(lower, {}, beside(factor, b)));
}

/// Row i of the result is row `rows[i]` of `x`. With `back`, the other way round.
Tensor permuted(const Tensor& x, const Tensor& rows, bool back) {
  const Tensor order =
      unsqueeze(back ? sorted_positions(rows, rows.rank() - 1, false) : rows, rows.rank());
  return map_numbers(x.builder(), broadcast_shapes(x.builder(), x.sizes(), order.sizes()),
                     x.dtype(), [&](const Coords& at) {
                       return entry(x, at, ir::to_index(order.broadcast_at(at), x.size(-2)),
                                    at.back());
                     });
}

/// X with A X = B, or else with the adjoint of A.
Tensor lu_solve(const Factored& a, const Tensor& b, bool with_adjoint) {
  const Index n = a.lu.size(-1);
  require_sizes(a.pivots, first(a.lu.sizes(), a.lu.rank() - 1), "the pivots");
  a.lu.builder().require_equal(n, b.size(-2), "the rows of the two sides");
  const Tensor rows = rows_from_pivots(a.pivots, n);
  if (!with_adjoint) {
    const Tensor half = solve_triangular(a.lu, {.unit_diagonal = true}, permuted(b, rows, false));
    return solve_triangular(a.lu, {.upper = true}, half);
  }
  const Tensor half = solve_triangular(adjoint(a.lu), {}, b);
  return permuted(solve_triangular(adjoint(a.lu), {true, true}, half), rows, true);
}

/// The same for X A = B, unless `left`.
Tensor lu_solve(const Factored& a, const Tensor& b, bool with_adjoint, bool left) {
  beside(a.lu, b);
  return left ? lu_solve(a, b, with_adjoint)
              : clone(adjoint(lu_solve(a, adjoint(b), !with_adjoint)));
}

List unpacked(const Factored& a, bool with_factors, bool with_permutation) {
  Builder& builder = a.lu.builder();
  const Index rows = a.lu.size(-2);
  const Index inner = min(rows, a.lu.size(-1));
  const int axis = a.lu.rank() - 2;
  List results(3, zeros(builder, {0}, a.lu.dtype()));
  if (with_permutation) {
    require_sizes(a.pivots, joined(first(a.lu.sizes(), axis), {inner}), "the pivots");
    const Tensor order = rows_from_pivots(a.pivots, rows);
    results[0] =
        convert(builder.map(replaced(a.lu.sizes(), axis + 1, rows), DType::Bool,
                            [&](const Coords& at) {
                              return equal(order.at(removed(at, axis)), from_index(at[axis]));
                            }),
                a.lu.dtype());
  }
  if (with_factors) {
    results[1] = triangle_of(narrow(a.lu, axis + 1, 0, inner), {.unit_diagonal = true});
    results[2] = triangle_of(narrow(a.lu, axis, 0, inner), {.upper = true});
  }
  return results;
}

Item solve(const Call& c, bool with_factors) {
  const Tensor a = square(c, "A");
  const Tensor b = c.tensor("B");
  const bool left = c.flag("left");
  // Whether these are equal decides what B is.
  if (b.rank() == a.rank() - 1 && b.rank() > 1)
    for (const Index& size : joined(a.sizes(), b.sizes())) c.builder().prefer_fixed(size);
  const bool is_vector = b.rank() == 1 || b.sizes() == first(a.sizes(), a.rank() - 1);
  if (!is_vector && b.rank() == a.rank() - 1 &&
      !ir::symbols_in(joined(a.sizes(), b.sizes())).empty())
    unsupported("with these dynamic sizes, B may be vectors or a matrix");
  if (is_vector && !left) fail("with left=False, B must be a matrix");
  require_rank(b, 1, ir::kMaxRank, "B");
  const Factored factored = factor_lu(a, true);
  Tensor x = lu_solve(factored, is_vector ? unsqueeze(b, b.rank()) : b, false, left);
  if (is_vector) x = select(x, x.rank() - 1, 0);
  const Tensor info = first_fault(factored.lu, is_zero);
  return checked(c, with_factors ? List{x, factored.lu, factored.pivots, info} : List{x, info},
                 kSingular);
}

Item inverse(const Call& c, std::string_view name) {
  const Tensor a = square(c, name);
  const Factored factored = factor_lu(a, true);
  return checked(c,
                 {lu_solve(factored, identity_like(a), false), first_fault(factored.lu, is_zero)},
                 kSingular);
}

/// Numbers whose product is the determinant, or with `of_signs` its sign.
Tensor determinant(const Factored& a, bool of_signs) {
  Tensor line = diagonal_of(a.lu);
  if (of_signs) line = apply_builtin("aten.sgn.default", {line});
  return product_along_rows(
      map_numbers(line.builder(), line.sizes(), line.dtype(), [&](const Coords& at) {
        return where(equal(a.pivots.at(at), from_index(at.back() + 1)), number_at(line, at),
                     -number_at(line, at));
      }));
}

Tensor log_magnitude(const Factored& a) {
  const Tensor line = diagonal_of(a.lu);
  const Reduction over(line.builder(), line.sizes(), {line.rank() - 1}, false);
  const DType real = real_of(line.dtype());
  return over.finish(real, over.sum(real, [&](const Coords& at) {
    return call(libm::log, {magnitude(number_at(line, at))});
  }));
}

void define_factorizations(Registry& r) {
  r.def("linalg_cholesky_ex(self, *, upper=False, check_errors=False)", cholesky);
  r.def("linalg_cholesky(self, *, upper=False)", cholesky);
  r.def("cholesky(self, upper=False)", cholesky);
  r.def("linalg_lu_factor_ex(A, *, pivot=True, check_errors=False)", [](const Call& c) {
    const Factored a = factor_lu(matrices(c, "A"), c.flag("pivot"));
    return checked(c, {a.lu, a.pivots, first_fault(a.lu, is_zero)}, kSingular);
  });
  r.def("linalg_lu(A, *, pivot=True)", [](const Call& c) {
    return unpacked(factor_lu(matrices(c, "A"), c.flag("pivot")), true, c.flag("pivot"));
  });
  r.def("lu_unpack(LU_data, LU_pivots, unpack_data=True, unpack_pivots=True)", [](const Call& c) {
    return unpacked({matrices(c, "LU_data"), c.tensor("LU_pivots")}, c.flag("unpack_data"),
                    c.flag("unpack_pivots"));
  });
}

Reflections reflections(const Call& c, std::string_view vectors, std::string_view scales) {
  const Tensor a = matrices(c, vectors);
  const Tensor tau = beside(a, c.tensor(scales));
  require_sizes(tau, joined(first(a.sizes(), a.rank() - 2), {tau.size(-1)}), scales);
  c.builder().require_le(tau.size(-1), min(a.size(-2), a.size(-1)), "there are too many scales");
  return {a, tau};
}

Item qr(const Call& c) {
  const std::string& mode = c.text("mode");
  if (mode != "reduced" && mode != "complete" && mode != "r") fail("there is no mode {}", mode);
  const Reflections q = factor_qr(matrices(c, "A"));
  const Tensor& a = q.vectors;
  const Index inner = mode == "complete" ? a.size(-2) : q.scales.size(-1);
  const Tensor start = zeros(c.builder(), replaced(a.sizes(), a.rank() - 1, inner), a.dtype());
  return List{
      mode == "r" ? zeros(c.builder(), {0}, a.dtype()) : reflect(q, false, identity_like(start)),
      triangle_of(narrow(a, a.rank() - 2, 0, inner), {.upper = true})};
}

void define_reflections(Registry& r) {
  r.def("linalg_qr(A, mode='reduced')", qr);
  r.def("geqrf(self)", [](const Call& c) {
    const Reflections q = factor_qr(matrices(c, "self"));
    return List{q.vectors, q.scales};
  });
  r.def("linalg_householder_product(input, tau)", [](const Call& c) {
    const Reflections q = reflections(c, "input", "tau");
    c.builder().require_le(q.vectors.size(-1), q.vectors.size(-2),
                           "there are more columns than rows");
    return reflect(q, false, identity_like(q.vectors));
  });
  r.def("ormqr(self, input2, input3, left=True, transpose=False)", [](const Call& c) {
    const Reflections q = reflections(c, "self", "input2");
    const bool left = c.flag("left");
    const Tensor given = beside(q.vectors, matrices(c, "input3"));
    const Tensor b = left ? given : adjoint(given);
    require_sizes(b, replaced(q.vectors.sizes(), q.vectors.rank() - 1, b.size(-1)), "input3");
    const Tensor product = reflect(q, c.flag("transpose") == left, b);
    return left ? product : clone(adjoint(product));
  });
}

void define_solvers(Registry& r) {
  r.def("linalg_solve_triangular(self, B, *, upper, left=True, unitriangular=False)",
        [](const Call& c) {
          const Tensor a = square(c, "self");
          const Tensor b = beside(a, matrices(c, "B"));
          const Triangle triangle{c.flag("upper") == c.flag("left"), c.flag("unitriangular")};
          return c.flag("left")
                     ? solve_triangular(a, triangle, b)
                     : transposed(solve_triangular(transposed(a), triangle, transposed(b)));
        });
  r.def("triangular_solve(self, A, upper=True, transpose=False, unitriangular=False)",
        [](const Call& c) {
          const Tensor a = square(c, "A");
          const Tensor x =
              solve_triangular(c.flag("transpose") ? transposed(a) : a,
                               {c.flag("upper") != c.flag("transpose"), c.flag("unitriangular")},
                               beside(a, matrices(c, "self")));
          return List{x,
                      clone(expand(a, joined(first(x.sizes(), x.rank() - 2), last(a.sizes(), 2))))};
        });
  r.def("cholesky_solve(self, input2, upper=False)", [](const Call& c) {
    return cholesky_solve(square(c, "input2"), c.flag("upper"), matrices(c, "self"));
  });
  r.def("cholesky_inverse(self, upper=False)", [](const Call& c) {
    const Tensor factor = square(c, "self");
    require_no_fault(first_fault(factor, is_zero), kSingular);
    return cholesky_solve(factor, c.flag("upper"), identity_like(factor));
  });
  r.def("linalg_lu_solve(LU, pivots, B, *, left=True, adjoint=False)", [](const Call& c) {
    return lu_solve({square(c, "LU"), c.tensor("pivots")}, matrices(c, "B"), c.flag("adjoint"),
                    c.flag("left"));
  });
  r.def("_linalg_solve_ex(A, B, *, left=True, check_errors=False)",
        [](const Call& c) { return solve(c, true); });
  r.def("linalg_solve_ex(A, B, *, left=True, check_errors=False)",
        [](const Call& c) { return solve(c, false); });
  r.def("linalg_solve(A, B, *, left=True)", [](const Call& c) { return solve(c, false); });
  r.def("linalg_inv_ex(A, *, check_errors=False)", [](const Call& c) { return inverse(c, "A"); });
  r.def("linalg_inv(A)", [](const Call& c) { return inverse(c, "A"); });
  r.def("inverse(self)", [](const Call& c) { return inverse(c, "self"); });
  r.def("_linalg_check_errors(info, api_name, *, ~is_matrix)", [](const Call& c) {
    require_no_fault(c.tensor("info"),
                     c.text("api_name") + ": a matrix is singular, or not positive-definite");
    return Item{};
  });
}

void define_determinants(Registry& r) {
  const auto def = [&](std::string_view name, const char* input, Item (*results)(const Factored&)) {
    r.def(fmt::format("{}({})", name, input),
          [=](const Call& c) { return results(factor_lu(square(c, input), true)); });
  };
  using F = const Factored&;
  const auto alone = [](F a) -> Item { return determinant(a, false); };
  const auto with_sign = [](F a) -> Item { return List{determinant(a, true), log_magnitude(a)}; };
  def("_linalg_det", "A", [](F a) -> Item { return List{determinant(a, false), a.lu, a.pivots}; });
  def("linalg_det", "A", alone);
  def("det", "self", alone);
  def("_linalg_slogdet", "A",
      [](F a) -> Item { return List{determinant(a, true), log_magnitude(a), a.lu, a.pivots}; });
  def("linalg_slogdet", "A", with_sign);
  def("slogdet", "self", with_sign);
}

}  // namespace

void define_linalg(Registry& r) {
  define_factorizations(r);
  define_reflections(r);
  define_solvers(r);
  define_determinants(r);
}

}  // namespace pumice::ops
