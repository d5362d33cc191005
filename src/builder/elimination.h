// Elimination for batches of real or complex matrices. Each is a recurrence with a step
// for each column, in which all elements of all matrices change at once.
#pragma once

#include "builder/complex.h"

namespace pumice::ops {

/// The element of a batch of matrices, at the batch of `at`, whose last two coordinates are
/// ignored.
Complex entry(const Tensor& matrices, const Coords& at, const Index& row, const Index& column);

struct Factored {
  Tensor lu;      ///< L below the diagonal, and U from it on
  Tensor pivots;  ///< int32, as LAPACK has them: the row, from 1, that each step swaps in
};
Factored factor_lu(const Tensor& a, bool pivots);

/// For each of `rows` rows of L U, the row of the matrix that it is.
Tensor rows_from_pivots(const Tensor& pivots, const Index& rows);

/// L in the lower triangle, from that of `a`. Where a matrix is not positive definite, the diagonal
/// has an element that is not positive.
Tensor factor_cholesky(const Tensor& a);

struct Triangle {
  bool upper = false;
  bool unit_diagonal = false;
};
/// X with A X = B, where only a triangle of A counts. The batches broadcast.
Tensor solve_triangular(const Tensor& a, Triangle triangle, const Tensor& b);

/// As LAPACK has them: reflection k is I - scales[k] v v*, where v is 1 in row k, and below that it
/// is column k of `vectors`. Q is the product of all.
struct Reflections {
  Tensor vectors;
  Tensor scales;
};
/// R is in the upper triangle of the vectors.
Reflections factor_qr(const Tensor& a);
/// Q B, or else with the adjoint of Q.
Tensor reflect(const Reflections& q, bool with_adjoint, const Tensor& b);

/// The product along the last axis.
Tensor product_along_rows(const Tensor& x);

}  // namespace pumice::ops
