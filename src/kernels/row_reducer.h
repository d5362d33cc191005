#pragma once

#include <functional>
#include <map>
#include <set>

#include "kernels/kernels.h"

namespace pumice::kernels {

/// The work of the threads of one row, as row_reducer.glsl defines them, within a hook that has
/// `int row_thread`.
class RowReducer {
 public:
  /// Each thread takes `vector` neighbours at a time, where the extent allows. `in_fours` lets sums
  /// share their barriers, for 16 more bytes of shared memory for each thread.
  RowReducer(Shader& shader, codegen::Hook& hook, int64_t size, int64_t vector,
             bool in_fours = false);

  /// Calls `work` for the vectors of positions below `extent` that are this thread's.
  void share_out(const ir::Index& extent,
                 const std::function<void(const ir::Coords&, const ir::Expr& valid)>& work);

  /// Asks at once for what `body` loads at this thread's positions, such as a norm's weights, if
  /// there are registers for that.
  void load_ahead(const ir::Expr& body, const ir::Index& extent,
                  const std::function<ir::Expr(const ir::Expr&, const ir::Index&)>& at_position);
  /// `expr`, which is for a position below `extent`, without the loads that have been made.
  ir::Expr with_loaded(const ir::Expr& expr, const ir::Index& extent) const;

  /// The rounds that share_out() takes.
  int64_t rounds(const ir::Index& extent) const;
  /// `bodies` after the threads have done those of their independent reductions that are `wanted`.
  /// Those that do not wait for one another share a loop.
  std::vector<ir::Expr> with_reductions_done(std::vector<ir::Expr> bodies,
                                             const std::function<bool(const ir::Expr&)>& wanted);

  /// A row is kept in registers, and read only once, if each thread has at most this many vectors.
  static constexpr int64_t kMostUnrolled = 8;

 private:
  std::vector<ir::Expr> reduce_together(const std::vector<ir::Expr>& reductions);
  /// The name of a GLSL function that joins the totals of the row's threads.
  std::string exchange_for(const ir::Expr& reduction);
  /// Turns each thread's `totals`, which are variables, into those of its row.
  void exchange(const std::vector<ir::Expr>& reductions, const std::vector<std::string>& totals);

  Shader& shader_;
  codegen::Hook& hook_;
  int64_t size_;
  int64_t vector_;
  bool in_fours_;
  ir::Index row_thread_;
  std::set<std::string> exchanges_;
  std::map<std::uint64_t, ir::Expr> loaded_;
  ir::Index loaded_extent_;
};

}  // namespace pumice::kernels
