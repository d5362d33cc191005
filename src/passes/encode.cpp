// The values that quantize a matrix. They are constants, so the GPU computes them at load.
#include <cfloat>

#include "passes/passes.h"

namespace pumice::passes {

using namespace ir;  // NOLINT(*-using-namespace)

namespace {

using Element = std::function<Expr(const Index&)>;

constexpr int kMostCandidates = 64;

Expr clamp(const Expr& x, double low, double high) { return minimum(maximum(x, low), high); }
Expr square(const Expr& x) { return x * x; }

class Encoder {
 public:
  Encoder(Graph& graph, ValueId weight, const QuantizedMatrix& matrix, const Expr& gain)
      : graph_(graph), weight_(weight), matrix_(matrix), origin_(graph[weight].origin) {
    if (gain) importance_ = add(DType::Float32, {matrix_.columns}, square(gain));
  }

  Encoded run() {
    const Coords at = axes_of(matrix_.parameter_sizes());
    const ValueId parameters = add(matrix_.format->parameter_dtype, matrix_.parameter_sizes(),
                                   is_int4() ? block_parameter(at[0], at[1]) : row_scale(at[0]));
    return {add(DType::Int32, matrix_.word_sizes(), word(parameters)), parameters};
  }

 private:
  ValueId add(DType dtype, Shape sizes, Expr body) {
    return graph_.add_constant(Map{std::move(body)}, dtype, std::move(sizes), origin_);
  }

  bool is_int4() const { return matrix_.format->bits() == 4; }
  Expr scale_of(const Expr& parameter) const {
    return is_int4() ? int4::scale(parameter) : parameter;
  }
  Expr zero_point_of(const Expr& parameter) const {
    return is_int4() ? int4::zero_point(parameter) : real(128);
  }

  Expr over(const Function& function, int64_t extent, const Expr& initial, const Element& element) {
    const Index var = graph_.new_var(extent);
    return reduce(function, var, element(var), initial);
  }

  /// Zero in the padding.
  Expr weight_at(const Index& row, const Index& k) const {
    const Index flat = matrix_.position_of({row, k});
    const Expr element = load(weight_, DType::Float32, unflatten(flat, graph_[weight_].sizes));
    return guard(less(k, matrix_.columns), element, real(0));
  }

  Expr importance_at(const Index& k) const {
    return guard(less(k, matrix_.columns),
                 importance_ ? load(*importance_, DType::Float32, {k}) : real(1), real(0));
  }

  Expr quantized(const Expr& x, const Expr& parameter) const {
    return clamp(call(fn::round, {x * (1 / scale_of(parameter)) + zero_point_of(parameter)}), 0,
                 (1 << matrix_.format->bits()) - 1);
  }

  Expr squared_error(const Expr& x, const Expr& parameter) const {
    return square((quantized(x, parameter) - zero_point_of(parameter)) * scale_of(parameter) - x);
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
    graph_.errors.push_back(
        fmt::format("{} has an element that is not finite, or too large for int{}", origin_,
                    matrix_.format->bits()));
    return where(check(x < limit, count(graph_.errors) - 1), x, real(0));
  }

  /// Tries scales a little above and below that which spans the block, with zero points around that
  /// which centres it. A smaller scale clips the extremes for the sake of all the rest.
  Expr block_parameter(const Index& row, const Index& block) {
    constexpr int kScales = 4;
    constexpr int kZeros = 5;
    const auto in_block = [&](const Function& function, const Element& element) {
      return over(function, matrix_.format->block, real(0),
                  [&](const Index& i) { return element(block * matrix_.format->block + i); });
    };
    const Element x = [&](const Index& k) { return weight_at(row, k); };
    const Expr low = minimum(in_block(fn::min, x), 0);
    const Expr high = maximum(in_block(fn::max, x), 0);
    const Expr spanning = int4::scale_bits(checked(high - low, 1e8) / 15);
    const Expr greatest = in_block(fn::max, [&](const Index& k) { return importance_at(k); });
    const Expr unit = importance_ ? 1 / maximum(greatest, FLT_MIN) : real(1);
    const auto candidate = [&](const Expr& i) {
      const Expr scale = clamp(spanning + (i & (kScales - 1)) - 2, 0, (1 << int4::kScaleBits) - 1);
      const Expr centred = call(fn::round, {30 - 2 * (high + low) / int4::scale(scale)});
      const Expr zero = cast(centred, DType::Int32) + i / kScales - 2;
      return scale | clamp(zero, 0, int4::kZeroPoints - 1) * (1 << int4::kScaleBits);
    };
    return cast(candidate(best_of(kScales * kZeros,
                                  [&](const Expr& i) {
                                    return unit * in_block(fn::add, [&](const Index& k) {
                                             return importance_at(k) *
                                                    squared_error(x(k), candidate(i));
                                           });
                                  })),
                DType::Int16);
  }

  /// A few inputs are often far larger than the others. Among scales a little above the least that
  /// spans the row, one happens to hit the weights of those few.
  Expr row_scale(const Index& row) {
    constexpr double kWidest = 0.12;
    const int64_t few = std::min<int64_t>(16, matrix_.columns);
    const Shape rows{matrix_.rows};
    const Expr peak = over(fn::max, matrix_.columns, real(0),
                           [&](const Index& k) { return call(fn::abs, {weight_at(row, k)}); });
    Expr spanning = maximum(checked(peak, FLT_MAX) / 127, FLT_MIN);
    if (!importance_) return spanning;
    spanning = graph_.element(add(DType::Float32, rows, spanning));
    const ValueId ranked =
        graph_.add_constant(Sort{.key = graph_.element(*importance_), .descending = true},
                            DType::Int32, {matrix_.columns}, origin_);
    const auto column = [&](const Index& rank) {
      return to_index(load(ranked, DType::Int32, {rank}), matrix_.columns);
    };
    const Expr rest = graph_.element(
        add(DType::Float32, {}, over(fn::add, matrix_.columns, real(0), [&](const Index& rank) {
              return guard(less(rank, few), real(0), importance_at(column(rank)));
            })));
    const auto candidate = [&](const Expr& i) {
      return spanning * (1 + cast(i, DType::Float32) * (kWidest / kMostCandidates));
    };
    return candidate(best_of(kMostCandidates, [&](const Expr& i) {
      // The mean square of a rounding error is a twelfth of that of the scale.
      return rest * square(candidate(i)) / 12 + over(fn::add, few, real(0), [&](const Index& rank) {
               return importance_at(column(rank)) *
                      squared_error(weight_at(row, column(rank)), candidate(i));
             });
    }));
  }

  Expr word(ValueId parameters) const {
    return matrix_.packed_word([&](const Coords& at) {
      return cast(quantized(weight_at(at[0], at[1]), matrix_.parameters_at(parameters, at)(0)),
                  DType::Int32);
    });
  }

  Graph& graph_;
  ValueId weight_;
  QuantizedMatrix matrix_;
  std::string origin_;
  std::optional<ValueId> importance_;
};

}  // namespace

Encoded encode(Graph& graph, ValueId weight, const QuantizedMatrix& matrix, const Expr& gain) {
  return Encoder(graph, weight, matrix, gain).run();
}

}  // namespace pumice::passes
