// The gradients of attention. Each is a kernel of its own that works the weights out again, so none
// needs atomics, and all are the same from run to run.
#include "builder/reduction.h"
#include "ir/analysis.h"
#include "ops/attention.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

enum class Wanted : std::uint8_t { Query, Key, Value };

class Gradients {
 public:
  explicit Gradients(const Call& c) : a_(c), upstream_(c.self()) {
    const Shape grouped = a_.grouped_sizes();
    const Shape sizes = joined(a_.batch, last(grouped, 2));
    const int rank = count(a_.batch);
    if (a_.dtype != DType::Float32) unsupported("flash attention has no float64");
    require_rank(a_.query, 3, ir::kMaxRank - 1, "the query");
    require_sizes(a_.query, replaced(sizes, rank + 1, a_.keys.size(-1)), "the query");
    for (const Tensor& x : {a_.keys, a_.values})
      require_sizes(x, joined(first(grouped, rank), last(x.sizes(), 2)), "key and value");
    require_sizes(upstream_, sizes, "the gradient");
    const Tensor result = c.tensor("result");
    require_sizes(result, sizes, "the result");
    statistics_ = reshape(c.tensor("statistics"), replaced(sizes, rank + 1, 2));
    // What the softmax takes from the gradient of each weight in a row.
    shift_ = a_.builder.map(replaced(sizes, rank + 1, 1), a_.dtype, [&](const Coords& at) {
      return a_.builder.sum({sizes.back()}, a_.dtype, [&](const Coords& column) {
        const Coords own = replaced(at, rank + 1, column[0]);
        return upstream_.at(own) * result.at(own);
      });
    });
  }

  Tensor of(Wanted wanted) const {
    ir::Graph& graph = a_.builder.graph();
    const bool by_query = wanted == Wanted::Query;
    const Tensor& own = by_query ? a_.query : (wanted == Wanted::Key ? a_.keys : a_.values);
    const Shape grouped = a_.grouped_sizes();
    // With few keys, the query heads of a group must be apart to fill the GPU.
    constexpr int64_t kManyKeys = 1 << 17;
    const bool by_head =
        !by_query && !a_.group.is(1) && ir::likely_most(own.numel() / own.size(-1)) < kManyKeys;
    Shape sizes = own.sizes();
    if (by_query || by_head) sizes = joined(first(grouped, count(grouped) - 2), last(sizes, 2));
    const Coords axes = axes_of(sizes);
    ir::AttentionGradient op{.round = graph.new_var(by_query || by_head ? 1 : a_.group),
                             .line = graph.new_var((by_query ? a_.keys : a_.query).size(-2)),
                             .head = graph.new_var(a_.keys.size(-1).value()),
                             .width = graph.new_var(a_.values.size(-1).value()),
                             .rows_are_queries = by_query,
                             .precision = {own.dtype()}};
    const Index& member = by_head ? axes[count(a_.batch)] : op.round;
    const Coords at = by_query ? axes : joined(first(axes, count(a_.batch)), {member, op.line, 0});
    const Index& query = a_.row(at);
    const Index& key = by_query ? op.line : a_.row(axes);

    op.own = a_.element(a_.query, at, query, op.head);
    op.other = a_.element(a_.keys, at, key, op.head);
    if (wanted == Wanted::Value) {
      op.term = a_.element(upstream_, at, query, axes.back());
    } else {
      op.own_second = a_.element(upstream_, at, query, op.width);
      op.other_second = a_.element(a_.values, at, key, op.width);
    }
    if (!by_query) {
      std::swap(op.own, op.other);
      std::swap(op.own_second, op.other_second);
    }
    op.statistics = statistics_at(at);
    op.weight = weight_at(wanted, at, key);
    op.first_line = from_index(a_.causal && !by_query ? key : 0);
    op.line_limit = from_index(a_.causal && by_query ? query + 1 : extent_of(op.line));
    const Expr sum = ir::result(a_.dtype);
    op.epilogue = wanted == Wanted::Value ? sum * a_.gain() : sum * a_.scale;
    const Tensor sums = a_.builder.add(
        {.primitive = op, .dtype = by_head ? a_.dtype : own.dtype(), .sizes = sizes});
    if (!by_head) return reshape(sums, own.sizes());
    return reduce(sums, {count(a_.batch)}, false, own.dtype(),
                  [&](const Fiber& fiber) { return fiber.sum(a_.dtype); });
  }

 private:
  /// A query whose keys are all masked has no weights.
  Exprs statistics_at(const Coords& at) const {
    const Expr zero = constant(0, a_.dtype);
    const Expr total = a_.element(statistics_, at, a_.row(at), 1);
    return {where(equal(total, 0), zero, a_.element(statistics_, at, a_.row(at), 0)),
            where(equal(total, 0), zero, 1 / total), a_.element(shift_, at, a_.row(at), 0)};
  }

  Expr weight_at(Wanted wanted, const Coords& at, const Index& key) const {
    const auto statistic = ir::AttentionGradient::kernel_value;
    const Expr kept = a_.kept(at, key);
    const auto dropped = [&](const Expr& x) {
      return kept ? where(kept, x, constant(0, a_.dtype)) : x;
    };
    const Expr share =
        call(fn::exp, {a_.score(ir::result(a_.dtype), at, key) - statistic(0)}) * statistic(1);
    if (wanted == Wanted::Value) return dropped(share);
    return share * (dropped(ir::second_result() * a_.gain()) - statistic(2));
  }

  AttentionCall a_;
  Tensor upstream_;
  Tensor statistics_;
  Tensor shift_;
};

}  // namespace

void define_attention_gradients(Registry& r) {
  r.def(
      ":pumice.attention_backward.default(grad_output, query, key, value, attn_mask, seed, "
      "dropout_p, "
      "is_causal, scale, enable_gqa, result, statistics, output_mask)",
      [](const Call& c) {
        const Gradients gradients(c);
        List results;
        for (const int64_t wanted : c.integers("output_mask", 3))
          results.push_back(wanted != 0 ? Item(gradients.of(static_cast<Wanted>(results.size())))
                                        : Item());
        return results;
      });
}

}  // namespace pumice::ops
