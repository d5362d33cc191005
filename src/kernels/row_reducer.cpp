#include "kernels/row_reducer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/analysis.h"

namespace pumice::kernels {

namespace {

/// The loads that wait for nothing, outside all reductions and guards.
std::vector<Expr> plain_loads(const Expr& body) {
  std::vector<Expr> loads;
  std::set<std::uint64_t> seen;
  for (std::vector<Expr> open{body}; !open.empty();) {
    const Expr node = open.back();
    open.pop_back();
    if (!seen.insert(node->hash).second || node->op == ir::Op::Reduce || node->op == ir::Op::Guard)
      continue;
    if (node->op == ir::Op::Load && std::ranges::none_of(node->indices, &Index::has_data))
      loads.push_back(node);
    open.insert(open.end(), node->args.begin(), node->args.end());
  }
  return loads;
}

}  // namespace

RowReducer::RowReducer(Shader& shader, codegen::Hook& hook, int64_t size, int64_t vector,
                       bool in_fours)
    : shader_(shader),
      hook_(hook),
      size_(size),
      vector_(vector),
      in_fours_(in_fours),
      row_thread_(hook.variable("row_thread", size)) {}

std::vector<Expr> RowReducer::with_reductions_done(std::vector<Expr> bodies,
                                                   const std::function<bool(const Expr&)>& wanted) {
  while (true) {
    std::vector<Expr> ready;
    for (const Expr& body : bodies) {
      std::vector<Expr> open = ir::independent_reductions(body);
      std::erase_if(open, std::not_fn(wanted));
      for (const Expr& reduction : open) {
        const auto among = [](const std::vector<Expr>& all, const Expr& one) {
          return std::ranges::any_of(all, [&](const Expr& other) { return other.same(one); });
        };
        const bool waits =
            std::ranges::any_of(ir::reductions_of(reduction->args[0]),
                                [&](const Expr& inner) { return among(open, inner); });
        if (!waits && !among(ready, reduction) &&
            (ready.empty() || ir::reduction_extent(reduction) == ir::reduction_extent(ready[0])))
          ready.push_back(reduction);
      }
    }
    if (ready.empty()) return bodies;
    const std::vector<Expr> totals = reduce_together(ready);
    for (Expr& body : bodies) {
      body = ir::rewrite(body, [&](const Expr& node) -> std::optional<Expr> {
        for (int i = 0; i < count(ready); ++i)
          if (node.same(ready[i])) return totals[i];
        return {};
      });
    }
  }
}

void RowReducer::load_ahead(const Expr& body, const Index& extent,
                            const std::function<Expr(const Expr&, const Index&)>& at_position) {
  constexpr int64_t kMostVectors = 12;
  const std::vector<Expr> loads = plain_loads(body);
  if (shader_.allowance().refusals > 0 || rounds(extent) > kMostUnrolled ||
      rounds(extent) * count(loads) > kMostVectors)
    return;
  loaded_extent_ = extent;
  share_out(extent, [&](const ir::Coords& positions, const Expr& valid) {
    for (const Index& position : positions) {
      for (const Expr& load : loads) {
        const Expr own = at_position(load, position);
        const Expr element = guard(valid, own, ir::constant(0, own->dtype));
        loaded_.try_emplace(own->hash, hook_.named(hook_.value(element), own->dtype));
      }
    }
  });
}

Expr RowReducer::with_loaded(const Expr& expr, const Index& extent) const {
  // Threads that had no position then have loaded nothing.
  if (extent != loaded_extent_) return expr;
  return ir::rewrite(expr, [&](const Expr& node) {
    const auto found = loaded_.find(node->hash);
    return found != loaded_.end() ? std::optional(found->second) : std::nullopt;
  });
}

int64_t RowReducer::rounds(const Index& extent) const {
  return ceil_div(shader_.target().bound(extent.multiple_of(vector_) ? extent / vector_ : extent),
                  size_);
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
  const int64_t rounds = this->rounds(extent);
  // A row that the driver has no registers for is read again.
  const int frugality = std::max(shader_.allowance().refusals - 1, 0);
  if (rounds <= kMostUnrolled >> frugality) {
    for (int64_t round = 0; round < rounds; ++round) work_at(row_thread_ + round * size_);
    return;
  }
  // Several loads are under way at once, which few drivers see to by themselves.
  const int64_t together =
      shader_.caps().compiles_slowly ? 1 : std::max<int64_t>(kMostUnrolled / 2 >> frugality, 1);
  const Index stride = size_ * together;
  hook_.open(fmt::format("{}for (int i = 0; i < {}; ++i)", shader_.loop_hint(),
                         hook_.index(ceil_div(vectors, stride))));
  const Index first = hook_.variable("i", ceil_div(vectors, stride)) * stride + row_thread_;
  for (int64_t i = 0; i < together; ++i) work_at(first + i * size_);
  hook_.close();
}

std::string RowReducer::exchange_for(const Expr& reduction) {
  const std::string_view type = shader_.type(reduction->dtype);
  std::string name = fmt::format("row_{}_{}", reduction->function->name, type);
  if (!exchanges_.insert(name).second) return name;
  define_binary(shader_, name + "_pair", *reduction->function, reduction->dtype);
  shader_.append(
      fmt::format("DEFINE_ROW_REDUCTION({0}, {0}_scratch, {1}, {0}_pair, {2})\n\n", name, type,
                  item_size(reduction->dtype) <= 4 ? "SHUFFLE, SUBGROUP" : "NO_SHUFFLE, 1"));
  return name;
}

void RowReducer::exchange(const std::vector<Expr>& reductions,
                          const std::vector<std::string>& totals) {
  const auto is_sum = [](const Expr& one) {
    return one->function == &ir::fn::add && one->dtype == DType::Float32;
  };
  const bool in_fours = in_fours_ && std::ranges::count_if(reductions, is_sum) > 1;
  std::vector<std::string> sums;
  for (int i = 0; i < count(reductions); ++i)
    if (in_fours && is_sum(reductions[i]))
      sums.push_back(totals[i]);
    else
      hook_.line(fmt::format("{0} = {1}({0});", totals[i], exchange_for(reductions[i])));
  if (in_fours && exchanges_.insert("row_sums").second)
    shader_.append(
        "DEFINE_ROW_REDUCTION(row_sums, partial_sums, vec4, plus, SHUFFLE, SUBGROUP)\n\n");
  for (int first = 0; first < count(sums); first += 4) {
    std::vector<std::string> four(4, "0.0");
    const int used = std::min(count(sums) - first, 4);
    std::copy_n(sums.begin() + first, used, four.begin());
    hook_.line(fmt::format("{{ vec4 sums = row_sums(vec4({}));", fmt::join(four, ", ")));
    for (int i = 0; i < used; ++i) hook_.line(fmt::format("  {} = sums[{}];", four[i], i));
    hook_.line("}");
  }
}

std::vector<Expr> RowReducer::reduce_together(const std::vector<Expr>& reductions) {
  std::vector<std::string> totals;
  for (const Expr& reduction : reductions)
    totals.push_back(hook_.mutable_value(reduction->args[1]));
  // A fresh name each time, since the variable changes.
  const auto present = [&](int i) {
    const DType dtype = reductions[i]->dtype;
    return hook_.named(hook_.mutable_value(hook_.named(totals[i], dtype)), dtype);
  };
  share_out(
      ir::reduction_extent(reductions[0]), [&](const ir::Coords& positions, const Expr& valid) {
        for (int i = 0; i < count(reductions); ++i) {
          const Expr& reduction = reductions[i];
          Expr sum = present(i);
          for (const Index& position : positions) {
            const Expr element = ir::bind(reduction->args[0], reduction->indices[0], position);
            sum = ir::call(*reduction->function,
                           {sum, guard(valid, with_loaded(element, ir::reduction_extent(reduction)),
                                       reduction->args[1])});
          }
          hook_.line(fmt::format("{} = {};", totals[i], hook_.value(sum)));
        }
      });
  if (size_ > 1) exchange(reductions, totals);
  std::vector<Expr> results;
  for (int i = 0; i < count(reductions); ++i) results.push_back(present(i));
  return results;
}

}  // namespace pumice::kernels
