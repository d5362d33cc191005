// Losses whose decompositions would skip a check of the data, or take many passes over it.
#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The argument `reduction` is 0 for none, 1 for the mean and 2 for the sum.
Tensor reduced(const Call& c, const ElementAt& loss) {
  const Tensor x = c.self();
  const int64_t reduction = c.integer("reduction");
  if (reduction == 0) return c.builder().map(x.sizes(), x.dtype(), loss);
  const Reduction over(c.builder(), x.sizes(), axis_range(0, x.rank()), false);
  return over.finish(x.dtype(),
                     reduction == 1 ? over.mean(x.dtype(), loss) : over.sum(x.dtype(), loss));
}

Tensor binary_cross_entropy(const Call& c) {
  const Tensor x = c.self();
  const Tensor target = reshape(c.tensor("target"), x.sizes());
  if (!is_float(x.dtype()) || target.dtype() != x.dtype())
    fail("the input and the target must have one float type, not {} and {}", x.dtype(),
         target.dtype());
  const Tensor weight = c.has("weight") ? expand(c.tensor("weight"), x.sizes()) : Tensor();
  return reduced(c, [&](const Coords& at) {
    constexpr double kLeastLog = -100;
    const Expr p = x.at(at);
    const Expr y = target.at(at);
    const Expr valid = c.builder().checked(
        (p >= 0) & (p <= 1) & (y >= 0) & (y <= 1),
        "all elements of input should be between 0 and 1, and so should those of target");
    const Expr loss = (y - 1) * maximum(call(libm::log1p, {-p}), kLeastLog) -
                      y * maximum(call(libm::log, {p}), kLeastLog);
    return where(valid, c.has("weight") ? loss * cast(weight.at(at), loss->dtype) : loss,
                 number_like(0, loss));
  });
}

/// The classes that a loss is given, for scores that have theirs along axis 1, or 0 if that is all.
class Targets {
 public:
  explicit Targets(const Call& c)
      : builder_(c.builder()),
        scores_(c.tensor("self")),
        targets_(c.tensor("target")),
        weights_(c.optional("weight")),
        ignored_(c.size("ignore_index")),
        reduction_(c.integer("reduction")),
        axis_(std::min(scores_.rank() - 1, 1)) {
    require_rank(scores_, 1, 4, "the input");
    if (!is_float(scores_.dtype())) fail("the input must be floats, not {}", scores_.dtype());
    if (targets_.dtype() != DType::Int64 && targets_.dtype() != DType::UInt8)
      fail("the target must be int64, not {}", targets_.dtype());
    if (scores_.rank() == 1 && targets_.sizes() == Shape{1}) targets_ = select(targets_, 0, 0);
    require_sizes(targets_, removed(scores_.sizes(), axis_), "the target");
    if (!weights_) return;
    require_sizes(*weights_, {classes()}, "the weight");
    if (weights_->dtype() != scores_.dtype()) fail("the input and the weight differ in dtype");
  }

  const Tensor& scores() const { return scores_; }
  const Index& classes() const { return scores_.size(axis_); }
  DType dtype() const { return compute_type(scores_.dtype()); }
  Coords sample_of(const Coords& at) const { return removed(at, axis_); }
  Fiber scores_of(const Coords& sample) const {
    return {scores_, {axis_}, inserted(sample, axis_, 0)};
  }
  Tensor by_sample(const ElementAt& element) const {
    return builder_.map(targets_.sizes(), dtype(), element);
  }

  /// The loss and the sum of the weights. `loss` gets a sample and the score of its target.
  List reduced(DType result, const std::function<Expr(const Coords&, const Expr&)>& loss) const {
    const Expr zero = constant(0, dtype());
    const ElementAt weighted = [&](const Coords& sample) {
      const Index position = position_at(sample);
      const Expr counts = is_counted(sample);
      const Expr valid =
          builder_.checked(~counts | is_in_range(sample), "a target is out of bounds");
      return guard(counts & valid,
                   loss(sample, scores_.at(inserted(sample, axis_, position))) * weight_at(sample),
                   zero);
    };
    const Reduction over(builder_, targets_.sizes(), axis_range(0, targets_.rank()), false);
    const ElementAt total = over.sum(dtype(), [&](const Coords& sample) {
      return guard(is_counted(sample), weight_at(sample), zero);
    });
    if (reduction_ == 0 && targets_.rank() > 0)
      return {builder_.map(targets_.sizes(), result, weighted), zeros(builder_, {}, result)};
    const ElementAt sum = over.sum(dtype(), weighted);
    return {over.finish(
                result,
                [&](const Coords& at) { return reduction_ == 1 ? sum(at) / total(at) : sum(at); }),
            over.finish(result, total)};
  }

  /// The gradient of the scores. `slope` gets a position, whether that is its sample's target, and
  /// the gradient of that sample's loss.
  Tensor gradient(const Call& c,
                  const std::function<Expr(const Coords&, const Expr&, const Expr&)>& slope) const {
    const Tensor upstream =
        reduction_ == 0 && targets_.rank() > 0 ? c.self() : reshape(c.self(), {});
    const Tensor total = reshape(c.tensor("total_weight"), {});
    if (upstream.rank() > 0) require_sizes(upstream, targets_.sizes(), "the gradient");
    const Tensor factors = by_sample([&](const Coords& sample) {
      const Expr factor = cast(upstream.broadcast_at(sample), dtype()) * weight_at(sample);
      return reduction_ == 1 ? factor / cast(total.at({}), dtype()) : factor;
    });
    return builder_.map(scores_.sizes(), scores_.dtype(), [&](const Coords& at) {
      const Coords sample = sample_of(at);
      const Expr is_target = equal(cast(target_at(sample), DType::Int32), from_index(at[axis_]));
      return where(is_counted(sample), slope(at, is_target, factors.at(sample)),
                   constant(0, dtype()));
    });
  }

 private:
  Expr target_at(const Coords& sample) const { return cast(targets_.at(sample), DType::Int64); }
  Expr is_counted(const Coords& sample) const {
    return ~equal(target_at(sample), from_index(ignored_, DType::Int64));
  }
  Expr is_in_range(const Coords& sample) const {
    return (target_at(sample) >= 0) & (target_at(sample) < from_index(classes(), DType::Int64));
  }
  Index position_at(const Coords& sample) const {
    return ir::to_index(target_at(sample), classes());
  }
  Expr weight_at(const Coords& sample) const {
    return weights_ ? weights_->at({position_at(sample)}) : constant(1, dtype());
  }

  Builder& builder_;
  Tensor scores_;
  Tensor targets_;
  std::optional<Tensor> weights_;
  Index ignored_;
  int64_t reduction_;
  int axis_;
};

List nll_loss(const Call& c) {
  return Targets(c).reduced(c.self().dtype(),
                            [](const Coords&, const Expr& score) { return -score; });
}

Tensor nll_loss_backward(const Call& c) {
  const Targets targets(c);
  return targets.gradient(c, [&](const Coords&, const Expr& is_target, const Expr& factor) {
    return where(is_target, -factor, number_like(0, factor));
  });
}

/// Its results are in 32 bits or more. The last two are each sample's highest score and the
/// logarithm of its sum of exponentials, which spare the backward pass a tensor as large as the
/// scores.
List cross_entropy(const Call& c) {
  const Targets targets(c);
  const double smoothing = c.real("label_smoothing");
  const Tensor top =
      targets.by_sample([&](const Coords& at) { return targets.scores_of(at).max(); });
  const Tensor log_total = targets.by_sample([&](const Coords& at) {
    const auto weight = [&](const Expr& x) { return call(fn::exp, {x - top.at(at)}); };
    return call(libm::log, {targets.scores_of(at).sum(targets.dtype(), weight)});
  });
  const Tensor mean =
      targets.by_sample([&](const Coords& at) { return targets.scores_of(at).mean(); });
  List results = targets.reduced(targets.dtype(), [&](const Coords& at, const Expr& score) {
    const Expr mixed = smoothing == 0 ? score : score * (1 - smoothing) + mean.at(at) * smoothing;
    return log_total.at(at) - (mixed - top.at(at));
  });
  results.insert(results.end(), {top, log_total});
  return results;
}

Tensor cross_entropy_backward(const Call& c) {
  const Targets targets(c);
  const double smoothing = c.real("label_smoothing");
  const auto statistic = [&](const char* name, const Coords& at) {
    require_sizes(c.tensor(name), targets.sample_of(targets.scores().sizes()), name);
    return c.tensor(name).at(targets.sample_of(at));
  };
  return targets.gradient(c, [&](const Coords& at, const Expr& is_target, const Expr& factor) {
    const Expr share = call(
        fn::exp, {targets.scores().at(at) - statistic("top", at) - statistic("log_total", at)});
    const Expr wanted = where(is_target, number_like(1 - smoothing, share), number_like(0, share));
    return (share - (smoothing == 0
                         ? wanted
                         : wanted + smoothing / from_index(targets.classes(), share->dtype))) *
           factor;
  });
}

}  // namespace

void define_losses(Registry& r) {
  constexpr std::string_view kLoss = "self, target, weight, reduction, ignore_index";
  for (const char* name : {"nll_loss", "nll_loss2d"}) {
    r.def(fmt::format("{}_forward({})", name, kLoss), nll_loss);
    r.def(fmt::format("{}_backward(grad_output, {}, total_weight)", name, kLoss),
          nll_loss_backward);
  }
  r.def(fmt::format(":pumice.cross_entropy.default({}, label_smoothing)", kLoss), cross_entropy);
  r.def(fmt::format(":pumice.cross_entropy_backward.default(grad_output, {}, label_smoothing, "
                    "total_weight, top, log_total)",
                    kLoss),
        cross_entropy_backward);
  r.def("binary_cross_entropy(self, target, weight=None, reduction=1)", binary_cross_entropy);
}

}  // namespace pumice::ops
