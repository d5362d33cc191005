#include "kernels/row_reducer.h"

#include <algorithm>

#include "ir/analysis.h"

namespace pumice::kernels {

RowReducer::RowReducer(Shader& shader, codegen::Hook& hook, int64_t size, int64_t vector)
    : shader_(shader),
      hook_(hook),
      size_(size),
      vector_(vector),
      row_thread_(hook.variable("row_thread", size)) {}

Expr RowReducer::with_reductions_done(Expr body, const std::function<bool(const Expr&)>& wanted) {
  for (int number = 0;; ++number) {
    const std::vector<Expr> reductions = ir::independent_reductions(body);
    const auto next = std::ranges::find_if(reductions, wanted);
    if (next == reductions.end()) return body;
    body = ir::replace(body, *next, reduce_together(*next, number));
  }
}

void RowReducer::share_out(const Index& extent,
                           const std::function<void(const ir::Coords&, const Expr& valid)>& work) {
  const int64_t width = extent.multiple_of(vector_) ? vector_ : 1;
  const Index vectors = extent / width;
  const auto work_at = [&](const Index& vector) {
    ir::Coords positions;
    for (int64_t i = 0; i < width; ++i) positions.push_back(vector * width + i);
    work(positions, ir::less(vector, vectors));
  };
  const int64_t rounds = ceil_div(shader_.target().bound(vectors), size_);
  if (rounds <= kMostUnrolled) {
    for (int64_t round = 0; round < rounds; ++round) work_at(row_thread_ + round * size_);
    return;
  }
  hook_.open(
      fmt::format("for (int i = row_thread; i < {}; i += ROW_THREADS)", hook_.index(vectors)));
  work_at(hook_.variable("i", vectors));
  hook_.close();
}

Expr RowReducer::reduce_together(const Expr& reduction, int number) {
  const Expr& identity = reduction->args[1];
  const std::string total = hook_.mutable_value(identity);
  share_out(ir::reduction_extent(reduction), [&](const ir::Coords& positions, const Expr& valid) {
    // A fresh name each time, since the variable changes.
    Expr sum =
        hook_.named(hook_.mutable_value(hook_.named(total, reduction->dtype)), reduction->dtype);
    for (const Index& position : positions) {
      sum = ir::call(
          *reduction->function,
          {sum,
           guard(valid, ir::bind(reduction->args[0], reduction->indices[0], position), identity)});
    }
    hook_.line(fmt::format("{} = {};", total, hook_.value(sum)));
  });
  define_binary(shader_, fmt::format("combine{}", number), *reduction->function, reduction->dtype);
  const bool shuffles = item_size(reduction->dtype) <= 4;
  shader_.append(fmt::format(
      "DEFINE_ROW_REDUCTION(reduce_row{0}, scratch{0}, {1}, combine{0}, {2})\n\n", number,
      shader_.type(reduction->dtype), shuffles ? "SHUFFLE, SUBGROUP" : "NO_SHUFFLE, 1"));
  hook_.line(fmt::format("{0} = reduce_row{1}({0});", total, number));
  return hook_.named(hook_.mutable_value(hook_.named(total, reduction->dtype)), reduction->dtype);
}

}  // namespace pumice::kernels
