#include "builder/elimination.h"

#include "builder/reduction.h"

namespace pumice::ops {
namespace {

using Tensors = std::vector<Tensor>;

/// Builder::recurrence for any number of steps, and complex tensors too.
Tensors repeated(const Index& steps, Tensors state, const Builder::LoopBody& body) {
  if (steps.is(0) || state[0].numel().is(0)) return state;
  const auto as_reals = [](Tensors all) {
    for (Tensor& x : all)
      if (is_complex(x.dtype())) x = clone(x).pairs();
    return all;
  };
  const auto as_given = [&](Tensors all) {
    for (int i = 0; i < count(all); ++i)
      if (is_complex(state[i].dtype())) all[i] = all[i].paired();
    return all;
  };
  std::vector<Carry> carries;
  for (const Tensor& x : as_reals(state)) carries.push_back({x});
  return as_given(state[0].builder().recurrence(
      steps, carries,
      [&](const Index& step, const Tensors& now) { return as_reals(body(step, as_given(now))); }));
}

Expr same(const Index& a, const Index& b) { return ir::in_range(a - b, 1); }
const Index& row_of(const Coords& at) { return at[at.size() - 2]; }

Tensor changed(const Tensor& x, const std::function<Complex(const Coords&)>& element) {
  return map_numbers(x.builder(), x.sizes(), x.dtype(), element);
}

/// Where `position` comes from once two have changed places.
Index swapped(const Index& position, const Index& a, const Index& b, const Index& size) {
  return ir::to_index(where(same(position, a), from_index(b),
                            where(same(position, b), from_index(a), from_index(position))),
                      size);
}

/// For each matrix, the row from `k` on whose element in column `k` is the largest.
Tensor pivot_rows(const Tensor& a, const Index& k) {
  const Shape columns = first(a.sizes(), a.rank() - 1);
  const Reduction over(a.builder(), columns, {a.rank() - 2}, true);
  const DType real = real_of(a.dtype());
  return position_of_extreme(over, fn::max, real, [&](const Coords& at) {
    // LAPACK adds up the parts.
    const Complex z = number_at(a, joined(at, {k}));
    const Expr size = z.imaginary ? magnitude(z.real) + magnitude(z.imaginary) : magnitude(z.real);
    return where(ir::less(at.back(), k), constant(-1, real), size);
  });
}

/// The sums down the columns of matrices with these sizes, each in a row.
Tensor column_sums(const Tensor& like, const std::function<Complex(const Coords&)>& element) {
  const Reduction over(like.builder(), like.sizes(), {like.rank() - 2}, true);
  const DType real = real_of(like.dtype());
  const auto sums = [&](Expr Complex::* part) {
    return over.finish(real, over.sum(real, [&](const Coords& at) {
      const Expr value = element(at).*part;
      return value ? value : constant(0, real);
    }));
  };
  return is_complex(like.dtype()) ? from_parts(sums(&Complex::real), sums(&Complex::imaginary))
                                  : sums(&Complex::real);
}

/// The elements of B after a reflection, whose `vector` is a column and whose `scale` is 1 x 1.
std::function<Complex(const Coords&)> reflected(const Tensor& b, const Tensor& vector,
                                                const Tensor& scale) {
  const Tensor dots = column_sums(
      b, [&](const Coords& at) { return conjugate(number_at(vector, at)) * number_at(b, at); });
  return [=](const Coords& at) {
    return number_at(b, at) - number_at(scale, at) * number_at(vector, at) * number_at(dots, at);
  };
}

/// The vector of reflection k, from what column k of `a` has under the diagonal.
Tensor reflection_vector(const Tensor& a, const Index& k, const Tensor* divisor) {
  return changed(narrow(a, a.rank() - 1, 0, 1), [&](const Coords& at) {
    const Complex own = entry(a, at, row_of(at), k);
    return where(ir::less(k, row_of(at)), divisor != nullptr ? own / number_at(*divisor, at) : own,
                 Complex{cast(same(row_of(at), k), real_of(a.dtype()))});
  });
}

/// The length of column k under the diagonal, in a 1 x 1 matrix.
Tensor length_below(const Tensor& a, const Index& k) {
  const DType real = real_of(a.dtype());
  const Reduction over(a.builder(), replaced(a.sizes(), a.rank() - 1, 1), {a.rank() - 2}, true);
  const auto size = [&](const Coords& at) {
    return where(ir::less(k, row_of(at)), magnitude(entry(a, at, row_of(at), k)),
                 constant(0, real));
  };
  const Tensor top = over.finish(real, over.extreme(fn::max, real, size));
  const ElementAt squares = over.sum(real, [&](const Coords& at) {
    const Expr share = where(equal(size(at), 0), size(at), size(at) / top.broadcast_at(at));
    return share * share;
  });
  return over.finish(
      real, [&](const Coords& at) { return top.broadcast_at(at) * call(fn::sqrt, {squares(at)}); });
}

Tensors householder_step(const Index& k, const Tensors& now) {
  const Tensor& a = now[0];
  const Tensor below = length_below(a, k);
  const auto number =
      [&](const std::function<Complex(const Complex&, const Complex&, const Expr&)>& formula) {
        return map_numbers(a.builder(), below.sizes(), a.dtype(), [&](const Coords& at) {
          const Complex old = entry(a, at, k, k);
          const Expr length = hypot(magnitude(old), below.at(at));
          const Expr is_done =
              equal(old.imaginary ? hypot(old.imaginary, below.at(at)) : below.at(at), 0);
          return formula(old, where(is_done, old, Complex{-copy_sign(length, old.real)}), is_done);
        });
      };
  using Z = const Complex&;
  const Tensor diagonal = number([](Z, Z next, const Expr&) { return next; });
  const Tensor scale = number([](Z old, Z next, const Expr& is_done) {
    return where(is_done, Complex{number_like(0, old.real)}, (next - old) / next);
  });
  const Tensor divisor = number([](Z old, Z next, const Expr& is_done) {
    return where(is_done, Complex{number_like(1, old.real)}, old - next);
  });
  const Tensor vector = reflection_vector(a, k, &divisor);
  const auto rest = reflected(a, vector, scale.conjugated());
  return {changed(a,
                  [&](const Coords& at) {
                    const Complex in_column =
                        where(same(row_of(at), k), number_at(diagonal, at), number_at(vector, at));
                    return where(ir::less(at.back(), k) | ir::less(row_of(at), k), number_at(a, at),
                                 where(same(at.back(), k), in_column, rest(at)));
                  }),
          changed(now[1], [&](const Coords& at) {
            return where(same(at.back(), k), number_at(scale, joined(at, {0})),
                         number_at(now[1], at));
          })};
}

}  // namespace

Complex entry(const Tensor& matrices, const Coords& at, const Index& row, const Index& column) {
  return number_at(matrices, joined(first(at, count(at) - 2), {row, column}));
}

Factored factor_lu(const Tensor& a, bool pivots) {
  Builder& builder = a.builder();
  const Index rows = a.size(-2);
  const Index steps = min(rows, a.size(-1));
  const Tensor in_order = builder.map(joined(first(a.sizes(), a.rank() - 2), {steps}), DType::Int32,
                                      [](const Coords& at) { return from_index(at.back() + 1); });
  const Tensors done =
      repeated(steps, {a, in_order}, [&](const Index& k, const Tensors& now) -> Tensors {
        const Tensor& lu = now[0];
        const Tensor best = pivots ? pivot_rows(lu, k) : Tensor();
        const auto pivot_row = [&](const Coords& at) {
          return pivots ? ir::to_index(best.at(joined(first(at, a.rank() - 2), {0})), rows) : k;
        };
        return {changed(lu,
                        [&](const Coords& at) {
                          const Index top = pivot_row(at);
                          const Index row = swapped(row_of(at), k, top, rows);
                          const Complex own = entry(lu, at, row, at.back());
                          const Complex pivot = entry(lu, at, top, k);
                          const Complex factor = where(is_zero(pivot), entry(lu, at, row, k),
                                                       entry(lu, at, row, k) / pivot);
                          return where(ir::less(k, row_of(at)) & ~ir::less(at.back(), k),
                                       where(ir::less(k, at.back()),
                                             own - factor * entry(lu, at, top, at.back()), factor),
                                       own);
                        }),
                builder.map(in_order.sizes(), DType::Int32, [&](const Coords& at) {
                  return where(same(at.back(), k), from_index(pivot_row(at) + 1), now[1].at(at));
                })};
      });
  return {done[0], done[1]};
}

Tensor rows_from_pivots(const Tensor& pivots, const Index& rows) {
  Builder& builder = pivots.builder();
  const int axis = pivots.rank() - 1;
  const Tensor in_order = builder.map(replaced(pivots.sizes(), axis, rows), DType::Int32,
                                      [](const Coords& at) { return from_index(at.back()); });
  const Tensor others = builder.map(pivots.sizes(), DType::Int32, [&](const Coords& at) {
    const auto [row, valid] = builder.checked_index(pivots.at(at) - 1, rows, false);
    return where(valid, from_index(row), from_index(at.back()));
  });
  return repeated(pivots.size(-1), {in_order}, [&](const Index& k, const Tensors& now) -> Tensors {
    return {builder.map(in_order.sizes(), DType::Int32, [&](const Coords& at) {
      const Index other = ir::to_index(others.at(replaced(at, axis, k)), rows);
      return now[0].at(replaced(at, axis, swapped(at.back(), k, other, rows)));
    })};
  })[0];
}

Tensor factor_cholesky(const Tensor& a) {
  return repeated(a.size(-1), {a}, [](const Index& k, const Tensors& now) -> Tensors {
    const Tensor& l = now[0];
    return {changed(l, [&](const Coords& at) {
      const Complex own = number_at(l, at);
      const Expr square = entry(l, at, k, k).real;
      const Complex root{call(fn::sqrt, {square})};
      const Complex left = entry(l, at, row_of(at), k) / root;
      const Complex in_column = where(same(row_of(at), k), root, left);
      const Complex next =
          where(ir::less(k, at.back()), own - left * conjugate(entry(l, at, at.back(), k) / root),
                in_column);
      return where(ir::less(at.back(), k) | ~(square > 0), own, next);
    })};
  })[0];
}

Tensor solve_triangular(const Tensor& a, Triangle triangle, const Tensor& b) {
  const Index n = a.size(-1);
  a.builder().require_equal(n, b.size(-2), "the rows of the two sides");
  const Shape batch =
      broadcast_shapes(a.builder(), first(a.sizes(), a.rank() - 2), first(b.sizes(), b.rank() - 2));
  return repeated(n, {expand(b, joined(batch, last(b.sizes(), 2)))},
                  [&](const Index& step, const Tensors& now) -> Tensors {
                    const Index k = triangle.upper ? n - 1 - step : step;
                    return {changed(now[0], [&](const Coords& at) {
                      const Index& row = row_of(at);
                      const Complex own = number_at(now[0], at);
                      Complex known = entry(now[0], at, k, at.back());
                      if (!triangle.unit_diagonal) known = known / entry(a, at, k, k);
                      const Expr is_open = triangle.upper ? ir::less(row, k) : ir::less(k, row);
                      return where(is_open, own - entry(a, at, row, k) * known,
                                   where(same(row, k), known, own));
                    })};
                  })[0];
}

Reflections factor_qr(const Tensor& a) {
  const Index steps = min(a.size(-2), a.size(-1));
  const Tensor none = full(a.builder(), joined(first(a.sizes(), a.rank() - 2), {steps}), a.dtype(),
                           {a.builder(), ir::boolean(false)});
  const Tensors done = repeated(steps, {a, none}, householder_step);
  return {done[0], done[1]};
}

Tensor reflect(const Reflections& q, bool with_adjoint, const Tensor& b) {
  const Index steps = q.scales.size(-1);
  const int axis = q.scales.rank() - 1;
  return repeated(steps, {b}, [&](const Index& step, const Tensors& now) -> Tensors {
    const Index k = with_adjoint ? step : steps - 1 - step;
    const Tensor scale = unsqueeze(narrow(q.scales, axis, k, 1), axis);
    return {changed(b, reflected(now[0], reflection_vector(q.vectors, k, nullptr),
                                 with_adjoint ? scale.conjugated() : scale))};
  })[0];
}

Tensor product_along_rows(const Tensor& x) {
  Builder& builder = x.builder();
  const int axis = x.rank() - 1;
  if (!is_complex(x.dtype())) {
    const Reduction over(builder, x.sizes(), {axis}, false);
    return over.finish(x.dtype(), over.reduce(fn::mul, constant(1, x.dtype()), elements_of(x)));
  }
  const Tensor ones =
      full(builder, first(x.sizes(), axis), x.dtype(), {builder, ir::boolean(true)});
  return repeated(x.size(axis), {ones}, [&](const Index& k, const Tensors& now) -> Tensors {
    return {changed(ones, [&](const Coords& at) {
      return number_at(now[0], at) * number_at(x, joined(at, {k}));
    })};
  })[0];
}

}  // namespace pumice::ops
