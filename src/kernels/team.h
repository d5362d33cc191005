#pragma once

#include <functional>

#include "kernels/kernels.h"

namespace pumice::kernels {

/// The work of a team of threads, as team.glsl defines them, within a hook that has `int member`.
class Team {
 public:
  /// Each thread takes `vector` neighbours at a time, where the extent allows.
  Team(Shader& shader, codegen::Hook& hook, int64_t size, int64_t vector);

  /// Calls `work` for the vectors of positions below `extent` that are this thread's.
  void share_out(const ir::Index& extent,
                 const std::function<void(const ir::Coords&, const ir::Expr& valid)>& work);

  /// `body` after the team has done those of its independent folds that are `wanted`.
  ir::Expr with_folds_done(ir::Expr body, const std::function<bool(const ir::Expr&)>& wanted);

  /// A row is kept in registers, and read only once, if each thread has at most this many vectors.
  static constexpr int64_t kMostUnrolled = 8;

 private:
  ir::Expr fold_in_team(const ir::Expr& fold, int number);

  Shader& shader_;
  codegen::Hook& hook_;
  int64_t size_;
  int64_t vector_;
  ir::Index member_;
};

}  // namespace pumice::kernels
