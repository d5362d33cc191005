#pragma once

#include <functional>

#include "kernels/kernels.h"

namespace pumice::kernels {

/// The work of the threads of one row, as row_reducer.glsl defines them, within a hook that has
/// `int row_thread`.
class RowReducer {
 public:
  /// Each thread takes `vector` neighbours at a time, where the extent allows.
  RowReducer(Shader& shader, codegen::Hook& hook, int64_t size, int64_t vector);

  /// Calls `work` for the vectors of positions below `extent` that are this thread's.
  void share_out(const ir::Index& extent,
                 const std::function<void(const ir::Coords&, const ir::Expr& valid)>& work);

  /// `body` after the threads have done those of its independent reductions that are `wanted`.
  ir::Expr with_reductions_done(ir::Expr body, const std::function<bool(const ir::Expr&)>& wanted);

  /// A row is kept in registers, and read only once, if each thread has at most this many vectors.
  static constexpr int64_t kMostUnrolled = 8;

 private:
  ir::Expr reduce_together(const ir::Expr& reduction, int number);

  Shader& shader_;
  codegen::Hook& hook_;
  int64_t size_;
  int64_t vector_;
  ir::Index row_thread_;
};

}  // namespace pumice::kernels
