#include "llm/sampling.h"

#include <cfloat>

#include "builder/common.h"
#include "builder/reduction.h"

namespace pumice::llm {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

using Element = std::function<Expr(const Index&)>;

// A cut is searched among kWays ^ kRounds levels, kWays at a time.
constexpr int kWays = 64;
constexpr int kRounds = 4;
constexpr int kLevels = 1 << 24;

Expr real(double value) { return constant(value, DType::Float32); }
Expr whole(int64_t value) { return ir::integer_constant(value, DType::Int32); }
Expr is_on(const Index& flag) { return ir::less(0, flag); }

Tensor kept(Builder& builder, Shape sizes, DType dtype, const ElementAt& element) {
  Tensor tensor = builder.map(std::move(sizes), dtype, element);
  builder.graph()[tensor.storage_value()].pinned = true;
  return tensor;
}

/// The position of the greatest of `length` scores, the first of them if there are several.
Expr first_greatest(Builder& builder, const Index& length, const Element& score,
                    const std::function<Expr(const Index&)>& position) {
  const Expr top = builder.reduce(fn::max, {length}, ir::lowest(DType::Float32),
                                  [&](const Coords& i) { return score(i[0]); });
  const Expr none = ir::highest(DType::Int32);
  return builder.reduce(fn::min, {length}, none, [&](const Coords& i) {
    return where(equal(score(i[0]), top) | call(fn::is_nan, {score(i[0])}), position(i[0]), none);
  });
}

/// The least level at which the weights of all up to it reach `goal`, which is given their total.
Expr find_cut(const Tensor& levels, const std::function<Expr(const Expr& level)>& weight,
              const std::function<Expr(const Expr& total)>& goal) {
  constexpr int kParts = 32;
  Builder& builder = levels.builder();
  const Index share = ceil_div(levels.numel(), kParts * 4) * 4;
  Expr start = whole(0);
  std::optional<Tensor> coarsest;
  for (int round = 0, width = kLevels / kWays; round < kRounds; ++round, width /= kWays) {
    const Tensor sums = kept(builder, {kParts, kWays}, DType::Float32, [&](const Coords& at) {
      const Expr end = start + from_index(at[1] + 1) * width;
      return builder.sum({share}, DType::Float32, [&](const Coords& i) {
        const Index token = at[0] * share + i[0];
        const Expr level =
            guard(ir::less(token, levels.numel()), levels.at({token}), whole(kLevels));
        return where(level < end, weight(level), real(0));
      });
    });
    if (!coarsest) coarsest = sums;
    const auto up_to = [&](const Tensor& parts, const Index& way) {
      return builder.sum({kParts}, DType::Float32,
                         [&](const Coords& i) { return parts.at({i[0], way}); });
    };
    start = kept(builder, {}, DType::Int32, [&](const Coords&) {
              const Expr wanted = goal(up_to(*coarsest, kWays - 1));
              const Expr short_of = builder.sum({kWays}, DType::Int32, [&](const Coords& way) {
                return up_to(sums, way[0]) < wanted;
              });
              return start + minimum(short_of, kWays - 1) * width;
            }).at({});
  }
  return start;
}

Tensor adjusted(const Tensor& logits, const Sampling& sampling) {
  const Penalties& penalties = sampling.penalties;
  Builder& builder = logits.builder();
  const Index size = logits.numel();
  // How often each token is in the prompt, and how often after it.
  const Tensor counts = builder.scatter(
      builder.map({2, size}, DType::Int32, [](const Coords&) { return whole(0); }),
      penalties.tokens.sizes(),
      [&](const Coords& at) {
        const Expr position = from_index(at[0]);
        return Write{{ir::to_index(position >= penalties.prompt, 2),
                      ir::to_index(penalties.tokens.at(at), size)},
                     whole(1),
                     position < penalties.length};
      },
      &fn::add);
  return kept(builder, {size}, DType::Float32, [&](const Coords& at) {
    const Expr logit = logits.at(at);
    const Expr made = counts.at({1, at[0]});
    const Expr lowered =
        where(logit < 0, logit * penalties.repetition, logit / penalties.repetition);
    const Expr penalized =
        where(counts.at({0, at[0]}) + made > 0, lowered, logit) -
        where(made > 0, penalties.presence + penalties.frequency * cast(made, DType::Float32),
              real(0));
    const Expr bit = sampling.mask_word(at[0] / 32) & call(fn::bit_at, {from_index(at[0] % 32)});
    return where(equal(bit, 0), ir::lowest(DType::Float32), penalized);
  });
}

/// Whether each token survives top-k, then top-p, and min-p.
Element survivors(const Tensor& logits, const Sampling& sampling) {
  // The noise below cannot lift a token that is this far behind, in units of the temperature.
  constexpr double kHopeless = 32;
  Builder& builder = logits.builder();
  const auto extreme = [&](const ir::Function& function) {
    Reduction all(builder, logits.sizes(), {0}, false);
    return all.finish(DType::Float32, all.extreme(function, DType::Float32, elements_of(logits)))
        .at({});
  };
  const Expr top = extreme(fn::max);
  const Expr span = minimum(top - extreme(fn::min), sampling.temperature * kHopeless);
  const Expr unit = kept(builder, {}, DType::Float32, [&](const Coords&) {
                      return maximum(span / kLevels, FLT_MIN);
                    }).at({});
  const Tensor levels = kept(builder, logits.sizes(), DType::Int32, [&](const Coords& at) {
    return minimum((top - logits.at(at)) / unit, kLevels - 1);
  });
  const Expr by_count =
      guard(is_on(sampling.by_count),
            where(sampling.top_k > 0,
                  find_cut(
                      levels, [](const Expr&) { return real(1); },
                      [&](const Expr&) { return cast(sampling.top_k, DType::Float32); }),
                  whole(kLevels)),
            whole(kLevels));
  const auto likelihood = [&](const Expr& level) {
    const Expr behind = cast(level, DType::Float32) * (unit / sampling.temperature);
    return where(level <= by_count, call(fn::exp, {-behind}), real(0));
  };
  const Expr by_mass = guard(
      is_on(sampling.by_mass),
      where(sampling.top_p < 1,
            find_cut(
                levels, likelihood, [&](const Expr& total) { return total * sampling.top_p; }),
            whole(kLevels)),
      whole(kLevels));
  return [=](const Index& token) {
    const Expr share = call(fn::exp, {(logits.at({token}) - top) / sampling.temperature});
    return guard(is_on(sampling.by_count + sampling.by_mass),
                 levels.at({token}) <= minimum(by_count, by_mass), ir::boolean(true)) &
           ~(share < sampling.min_p);
  };
}

/// The greatest of logits with Gumbel noise is a draw from their softmax.
Expr gumbel(const Index& token, const Sampling& sampling) {
  const Expr bits = call(fn::philox, {from_index(token), sampling.counter, sampling.key});
  const Expr u = (cast(bits & 0x7fffffff, DType::Float32) + 0.5) * 0x1p-31;
  // Small numbers make the winners, and GLSL's log is imprecise near one.
  const Expr exponential =
      where(u < 0.01, u * (1 + u * (0.5 + u / 3)), -call(fn::log, {maximum(1 - u, 0x1p-24)}));
  return -call(fn::log, {exponential});
}

}  // namespace

Expr sample(const Tensor& raw, const Sampling& sampling) {
  constexpr int kChunk = 512;
  Builder& builder = raw.builder();
  const Index size = raw.numel();
  const Tensor lowered = adjusted(raw, sampling);
  const Tensor logits =
      builder.mark(builder.map({size}, DType::Float32,
                               [&](const Coords& at) {
                                 return guard(is_on(sampling.adjusts), lowered.at(at), raw.at(at));
                               }),
                   ir::Layer::View);
  const Expr never = ir::lowest(DType::Float32);
  const Element survives = survivors(logits, sampling);
  const Tensor noisy = kept(builder, {size}, DType::Float32, [&](const Coords& at) {
    const Expr logit = logits.at(at);
    const Expr drawn = where(survives(at[0]) | call(fn::is_nan, {logit}),
                             logit + sampling.temperature * gumbel(at[0], sampling), never);
    return where(sampling.temperature > 0, drawn, logit);
  });
  const Element score = [&](const Index& token) {
    return guard(ir::less(token, size),
                 guard(is_on(sampling.draws), noisy.at({token}), logits.at({token})), never);
  };
  const Tensor winners =
      kept(builder, {ceil_div(size, kChunk)}, DType::Int32, [&](const Coords& at) {
        return first_greatest(
            builder, kChunk, [&](const Index& i) { return score(at[0] * kChunk + i); },
            [&](const Index& i) { return from_index(at[0] * kChunk + i); });
      });
  return first_greatest(
      builder, winners.numel(),
      [&](const Index& i) {
        const Expr best = score(ir::to_index(winners.at({i}), size));
        const Expr sound = builder.checked(~call(fn::is_nan, {best}),
                                           "the logits are NaN; the model may overflow in float16");
        return where(sound, best, never);
      },
      [&](const Index& i) { return winners.at({i}); });
}

}  // namespace pumice::llm
