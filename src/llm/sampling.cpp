#include "llm/sampling.h"

#include <cfloat>
#include <limits>

#include "builder/common.h"
#include "builder/reduction.h"

namespace pumice::llm {

using namespace ops;  // NOLINT(*-using-namespace)

namespace {

using Element = std::function<Expr(const Index&)>;

// A token's level tells how far it is behind the likeliest. A cut is found in a histogram of kBins
// levels to a bin, and then in one of that bin's levels.
constexpr int kBins = 1 << 12;
constexpr int kLevels = kBins * kBins;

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

/// Finds the levels at which top-k and top-p cut. All that is added up in no fixed order is an
/// integer, so a seed always gives the same tokens.
class Cuts {
 public:
  /// Tokens at kLevels count for nothing. `fall` is what a level takes from the log of a weight.
  Cuts(Tensor levels, Expr fall, const Expr& wanted)
      : builder_(levels.builder()),
        levels_(std::move(levels)),
        fall_(std::move(fall)),
        coarseness_(ceil_div(levels_.numel().value(), kMostInt / kBins)),
        bins_(histogram({kBins, 2}, 2,
                        [&](const Expr& level, const Index& part) {
                          return Write{{ir::to_index(level / kBins, kBins), part},
                                       where(ir::less(part, 1), whole(1),
                                             (level & (kBins - 1)) / whole(coarseness_)),
                                       wanted & (level < kLevels)};
                        })),
        masses_(running([&](const Index& bin) {
          // Within a bin, the exponential is as good as straight.
          const Expr tokens = cast(bins_.at({bin, 0}), DType::Float32);
          const Expr within = cast(bins_.at({bin, 1}), DType::Float32) / maximum(tokens, 1);
          return tokens * weight(cast(from_index(bin * kBins), DType::Float32) +
                                 within * static_cast<double>(coarseness_));
        })) {}

  struct Cut {
    Expr level;  ///< the last that stays
    Expr mass;   ///< of all that stays
  };

  Cut none() const { return {whole(kLevels), masses_.at({kBins - 1})}; }

  Cut by_count(const Expr& tokens) const {
    const Tensor totals = running([&](const Index& bin) { return bins_.at({bin, 0}); });
    const Expr bin = first_to_reach(totals, tokens);
    const Tensor inner = within(bin);
    const Expr last = first_to_reach(running([&](const Index& i) { return inner.at({i}); }),
                                     tokens - before(totals, bin));
    const Tensor mass = kept(builder_, {}, DType::Float32, [&](const Coords&) {
      return before(masses_, bin) + builder_.sum({kBins}, DType::Float32, [&](const Coords& i) {
        return where(from_index(i[0]) <= last, mass_at(inner, bin, i[0]), real(0));
      });
    });
    return {bin * kBins + last, mass.at({})};
  }

  Expr by_mass(const Expr& mass) const {
    const Expr bin = first_to_reach(masses_, mass);
    const Tensor inner = within(bin);
    return bin * kBins +
           first_to_reach(running([&](const Index& i) { return mass_at(inner, bin, i); }),
                          mass - before(masses_, bin));
  }

 private:
  static constexpr int64_t kMostInt = std::numeric_limits<std::int32_t>::max();

  Expr weight(const Expr& level) const { return call(fn::exp, {-level * fall_}); }

  Expr mass_at(const Tensor& inner, const Expr& bin, const Index& i) const {
    return cast(inner.at({i}), DType::Float32) *
           weight(cast(bin * kBins + from_index(i), DType::Float32));
  }

  /// With so many `writes` for each token.
  Tensor histogram(Shape sizes, int writes,
                   const std::function<Write(const Expr&, const Index&)>& write) const {
    return builder_.scatter(
        builder_.map(std::move(sizes), DType::Int32, [](const Coords&) { return whole(0); }),
        {levels_.numel(), writes},
        [&](const Coords& at) { return write(levels_.at({at[0]}), at[1]); }, &fn::add);
  }

  Tensor within(const Expr& bin) const {
    return histogram({kBins}, 1, [&](const Expr& level, const Index&) {
      return Write{{ir::to_index(level & (kBins - 1), kBins)}, whole(1), equal(level / kBins, bin)};
    });
  }

  Tensor running(const Element& element) const {
    const DType dtype = element(0)->dtype;
    return builder_.scan(
        builder_.map({kBins}, dtype, [&](const Coords& at) { return element(at[0]); }), 0, fn::add,
        constant(0, dtype));
  }

  static Expr before(const Tensor& totals, const Expr& bin) {
    return where(bin > 0, totals.at({ir::to_index(bin - 1, kBins)}), constant(0, totals.dtype()));
  }

  /// Or the last, if none does.
  Expr first_to_reach(const Tensor& totals, const Expr& goal) const {
    return kept(builder_, {}, DType::Int32,
                [&](const Coords&) {
                  return builder_.reduce(
                      fn::min, {kBins}, ir::highest(DType::Int32), [&](const Coords& i) {
                        return where(totals.at(i) >= goal, from_index(i[0]), whole(kBins - 1));
                      });
                })
        .at({});
  }

  Builder& builder_;
  Tensor levels_;
  Expr fall_;
  int64_t coarseness_;  ///< of the sums of levels, which keeps them within a word
  Tensor bins_;         ///< the tokens of each, and the sum of their levels within it
  Tensor masses_;       ///< up to and with each bin
};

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
                      return maximum(span / (kLevels - 8), FLT_MIN);
                    }).at({});
  const Tensor levels = kept(builder, logits.sizes(), DType::Int32, [&](const Coords& at) {
    return minimum((top - logits.at(at)) / unit, kLevels);
  });
  const Expr counts = sampling.top_k > 0;
  const Expr weighs = sampling.top_p < 1;
  const Cuts cuts(levels, unit / sampling.temperature, counts | weighs);
  const Cuts::Cut all = cuts.none();
  const Cuts::Cut top_k = cuts.by_count(sampling.top_k);
  const auto where_wanted = [](const Index& flag, const Expr& wanted, const Expr& yes,
                               const Expr& no) {
    return guard(is_on(flag), where(wanted, yes, no), no);
  };
  const Expr by_count = where_wanted(sampling.by_count, counts, top_k.level, all.level);
  const Expr mass = where_wanted(sampling.by_count, counts, top_k.mass, all.mass);
  const Expr by_mass =
      where_wanted(sampling.by_mass, weighs, cuts.by_mass(mass * sampling.top_p), all.level);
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
    const Expr drawn = guard(survives(at[0]) | call(fn::is_nan, {logit}),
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
