#include "passes/encode.h"

#include <cfloat>

#include "base/error.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

using Element = std::function<Expr(const Index&)>;

constexpr int kMostCandidates = 64;

Expr real(double value) { return constant(value, DType::Float32); }
Expr clamp(const Expr& x, double low, double high) { return minimum(maximum(x, low), high); }
Expr square(const Expr& x) { return x * x; }

class Encoder {
 public:
  Encoder(Graph& graph, ValueId weight, const Coding& coding, const Expr& gain)
      : graph_(graph), weight_(weight), coding_(coding), origin_(graph[weight].origin) {
    if (gain) importance_ = add(DType::Float32, {coding.depth}, square(gain));
  }

  Encoded run() {
    const Coords at = axes_of(coding_.scale_sizes());
    const ValueId scales = add(coding_.scale_dtype(), coding_.scale_sizes(),
                               coding_.bits == 4 ? group_scale(at[0], at[1]) : row_scale(at[0]));
    return {add(DType::Int32, coding_.code_sizes(), word(scales)), scales};
  }

 private:
  ValueId add(DType dtype, Shape sizes, Expr body) {
    return graph_.add({.dtype = dtype,
                       .sizes = std::move(sizes),
                       .body = std::move(body),
                       .pinned = true,
                       .origin = origin_,
                       .constant = true});
  }

  Expr over(const Function& function, int64_t extent, const Expr& initial, const Element& element) {
    const Index var = graph_.new_var(extent);
    return fold(function, var, element(var), initial);
  }

  /// Zero in the padding.
  Expr weight_at(const Index& row, const Index& k) const {
    const Index flat = coding_.transposed ? k * coding_.rows + row : row * coding_.depth + k;
    const Expr element = load(weight_, DType::Float32, unflatten(flat, graph_[weight_].sizes));
    return guard(less(k, coding_.depth), element, real(0));
  }

  Expr importance_at(const Index& k) const {
    return guard(less(k, coding_.depth),
                 importance_ ? load(*importance_, DType::Float32, {k}) : real(1), real(0));
  }

  Expr code(const Expr& x, const Expr& scale) const {
    return clamp(call(fn::round, {x * (1 / coding_.step(scale)) + coding_.zero(scale)}), 0,
                 (1 << coding_.bits) - 1);
  }

  Expr squared_error(const Expr& x, const Expr& scale) const {
    return square((code(x, scale) - coding_.zero(scale)) * coding_.step(scale) - x);
  }

  /// The candidate with the least error. Its number rides in the lowest bits of that error.
  Expr best_of(int candidates, const std::function<Expr(const Expr&)>& error) {
    const Expr key = over(fn::min, candidates, highest(DType::Int32), [&](const Index& i) {
      return (call(fn::to_bits, {error(from_index(i))}) & -kMostCandidates) | from_index(i);
    });
    return key & (kMostCandidates - 1);
  }

  /// `x`, if it is below `limit` and no NaN.
  Expr checked(const Expr& x, double limit) {
    graph_.errors.push_back(fmt::format(
        "{} has an element that is not finite, or too large for int{}", origin_, coding_.bits));
    return where(check(x < limit, count(graph_.errors) - 1), x, real(0));
  }

  /// Tries steps a little above and below that which spans the group, with zero points around that
  /// which centres it. A smaller step clips the extremes for the sake of all the rest.
  Expr group_scale(const Index& row, const Index& group) {
    constexpr int kSteps = 4;
    constexpr int kZeros = 5;
    const auto in_group = [&](const Function& function, const Element& element) {
      return over(function, Coding::kGroup, real(0),
                  [&](const Index& i) { return element(group * Coding::kGroup + i); });
    };
    const Element x = [&](const Index& k) { return weight_at(row, k); };
    const Expr low = minimum(in_group(fn::min, x), 0);
    const Expr high = maximum(in_group(fn::max, x), 0);
    const Expr spanning = Coding::step_bits(checked(high - low, 1e8) / 15);
    const Expr greatest = in_group(fn::max, [&](const Index& k) { return importance_at(k); });
    const Expr unit = importance_ ? 1 / maximum(greatest, FLT_MIN) : real(1);
    const auto candidate = [&](const Expr& i) {
      const Expr step = clamp(spanning + (i & (kSteps - 1)) - 2, 0, (1 << Coding::kStepBits) - 1);
      const Expr centred = call(fn::round, {30 - 2 * (high + low) / coding_.step(step)});
      const Expr zero = cast(centred, DType::Int32) + i / kSteps - 2;
      return step | clamp(zero, 0, Coding::kZeroPoints - 1) * (1 << Coding::kStepBits);
    };
    return cast(candidate(best_of(kSteps * kZeros,
                                  [&](const Expr& i) {
                                    return unit * in_group(fn::add, [&](const Index& k) {
                                             return importance_at(k) *
                                                    squared_error(x(k), candidate(i));
                                           });
                                  })),
                DType::Int16);
  }

  /// A few inputs are often far larger than the others. Among steps a little above the least that
  /// spans the row, one happens to hit the weights of those few.
  Expr row_scale(const Index& row) {
    constexpr double kWidest = 0.12;
    const int64_t few = std::min<int64_t>(16, coding_.depth);
    const Shape rows{coding_.rows};
    const Expr peak = over(fn::max, coding_.depth, real(0),
                           [&](const Index& k) { return call(fn::abs, {weight_at(row, k)}); });
    Expr spanning = maximum(checked(peak, FLT_MAX) / 127, FLT_MIN);
    if (!importance_) return spanning;
    spanning = graph_.element(add(DType::Float32, rows, spanning));
    const ValueId ranked = graph_.add({.primitive = Primitive::Sort,
                                       .dtype = DType::Int32,
                                       .sizes = {coding_.depth},
                                       .operands = {graph_.element(*importance_)},
                                       .rows = {0},
                                       .function = &fn::max,
                                       .origin = origin_,
                                       .constant = true});
    const auto column = [&](const Index& rank) {
      return to_index(load(ranked, DType::Int32, {rank}), coding_.depth);
    };
    const Expr rest = graph_.element(
        add(DType::Float32, {}, over(fn::add, coding_.depth, real(0), [&](const Index& rank) {
              return guard(less(rank, few), real(0), importance_at(column(rank)));
            })));
    const auto candidate = [&](const Expr& i) {
      return spanning * (1 + cast(i, DType::Float32) * (kWidest / kMostCandidates));
    };
    return candidate(best_of(kMostCandidates, [&](const Expr& i) {
      // The mean square of a rounding error is a twelfth of that of the step.
      return rest * square(candidate(i)) / 12 + over(fn::add, few, real(0), [&](const Index& rank) {
               return importance_at(column(rank)) *
                      squared_error(weight_at(row, column(rank)), candidate(i));
             });
    }));
  }

  Expr word(ValueId scales) const {
    const Coords at = axes_of(coding_.code_sizes());
    Expr word = integer_constant(0, DType::Int32);
    for (int i = 0; i < coding_.per_word(); ++i) {
      const Index k = at[1] * coding_.per_word() + i;
      const Expr scale = coding_.scale_at(scales, {at[0], k});
      word =
          word + cast(code(weight_at(at[0], k), scale), DType::Int32) * (1 << coding_.shift_of(i));
    }
    return word;
  }

  Graph& graph_;
  ValueId weight_;
  Coding coding_;
  std::string origin_;
  std::optional<ValueId> importance_;
};

}  // namespace

Encoded encode(Graph& graph, ValueId weight, const Coding& coding, const Expr& gain) {
  return Encoder(graph, weight, coding, gain).run();
}

}  // namespace pumice::passes
