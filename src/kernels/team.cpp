#include "kernels/team.h"

#include <algorithm>

#include "ir/analysis.h"

namespace pumice::kernels {

using ir::Expr;
using ir::Index;

Team::Team(Shader& shader, codegen::Hook& hook, int64_t size, int64_t vector)
    : shader_(shader),
      hook_(hook),
      size_(size),
      vector_(vector),
      member_(hook.variable("member", size)) {}

Expr Team::with_folds_done(Expr body, const std::function<bool(const Expr&)>& wanted) {
  for (int number = 0;; ++number) {
    const std::vector<Expr> folds = ir::independent_folds(body);
    const auto next = std::ranges::find_if(folds, wanted);
    if (next == folds.end()) return body;
    body = ir::replace(body, *next, fold_in_team(*next, number));
  }
}

void Team::share_out(const Index& extent,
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
    for (int64_t round = 0; round < rounds; ++round) work_at(member_ + round * size_);
    return;
  }
  hook_.open(fmt::format("for (int i = member; i < {}; i += TEAM)", hook_.index(vectors)));
  work_at(hook_.variable("i", vectors));
  hook_.close();
}

Expr Team::fold_in_team(const Expr& fold, int number) {
  const Expr& identity = fold->args[1];
  const std::string total = hook_.mutable_value(identity);
  share_out(ir::fold_extent(fold), [&](const ir::Coords& positions, const Expr& valid) {
    // A fresh name each time, since the variable changes.
    Expr sum = hook_.named(hook_.mutable_value(hook_.named(total, fold->dtype)), fold->dtype);
    for (const Index& position : positions) {
      sum = ir::call(
          *fold->function,
          {sum, guard(valid, ir::bind(fold->args[0], fold->indices[0], position), identity)});
    }
    hook_.line(fmt::format("{} = {};", total, hook_.value(sum)));
  });
  define_binary(shader_, fmt::format("combine{}", number), *fold->function, fold->dtype);
  const bool shuffles = item_size(fold->dtype) <= 4;
  shader_.append(fmt::format("DEFINE_TEAM_FOLD(team_fold{0}, scratch{0}, {1}, combine{0}, {2})\n\n",
                             number, shader_.type(fold->dtype),
                             shuffles ? "SHUFFLE, SUBGROUP" : "NO_SHUFFLE, 1"));
  hook_.line(fmt::format("{0} = team_fold{1}({0});", total, number));
  return hook_.named(hook_.mutable_value(hook_.named(total, fold->dtype)), fold->dtype);
}

}  // namespace pumice::kernels
