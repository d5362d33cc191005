// The loss of connectionist temporal classification (Graves et al., 2006).
#include <cmath>

#include "builder/formulas.h"
#include "builder/reduction.h"
#include "ops/families.h"
#include "ops/sizes.h"

namespace pumice::ops {
namespace {

/// A vector of int32 from a tensor or a list.
Tensor lengths_of(const Call& c, std::string_view name) {
  if (!std::holds_alternative<List>(c.item(name)))
    return convert(flattened(c.tensor(name)), DType::Int32);
  std::vector<Tensor> entries;
  for (const Index& length : c.sizes(name))
    entries.push_back(full(c.builder(), {1}, DType::Int32, {c.builder(), from_index(length)}));
  return cat(entries, 0);
}

/// A target's states are its labels, with a blank before, between and after them.
class Alignments {
 public:
  explicit Alignments(const Call& c)
      : builder_(c.builder()),
        scores_(c.tensor("log_probs")),
        times_(lengths_of(c, "input_lengths")),
        lengths_(lengths_of(c, "target_lengths")) {
    if (!is_float(scores_.dtype())) fail("log_probs must hold floats, not {}", scores_.dtype());
    require_rank(scores_, 2, 3, "log_probs");
    const bool is_single = scores_.rank() == 2;
    if (is_single) scores_ = unsqueeze(scores_, 1);
    require_sizes(times_, {scores_.size(1)}, "input_lengths");
    require_sizes(lengths_, {scores_.size(1)}, "target_lengths");
    builder_.require_le(0, c.size("blank"), "blank must be a class");
    builder_.require_le(c.size("blank") + 1, scores_.size(2), "blank must be a class");
    const Index states =
        c.has("log_alpha")
            ? c.tensor("log_alpha").size(-1)
            : read_integer(reduce(lengths_, {0}, false, DType::Int32, &Fiber::max), {0, 1 << 24}) *
                      2 +
                  1;
    labels_ = labels_of(c.tensor("targets"), states, from_index(c.size("blank")));
  }

  /// By time, example and state: the logarithm of the sum over all paths from the start to there,
  /// or else from there to the end. Beyond an example's end it stays as it is.
  Tensor paths(bool backward) const {
    const Expr impossible = ir::lowest(scores_.dtype());
    const Index steps = scores_.size(0);
    const Tensor start = builder_.map(labels_.sizes(), impossible->dtype, [&](const Coords& at) {
      const Expr origin = backward ? lengths_.at({at[0]}) * 2 : constant(0, DType::Int32);
      return where(equal(from_index(at[1]), origin), number_like(0, impossible), impossible);
    });
    const Tensor all = builder_.recurrence(
        steps, {{start, true}}, [&](const Index& step, const std::vector<Tensor>& now) {
          const Index time = backward ? steps - 1 - step : step;
          return std::vector{builder_.map(start.sizes(), start.dtype(), [&](const Coords& at) {
            const auto from = [&](int distance) {
              const Coords there{at[0], at[1] + (backward ? distance : -distance)};
              Expr paths = now[0].at(there);
              if (distance == 2)
                paths = where(equal(labels_.at(there), labels_.at(at)), impossible, paths);
              return guard(ir::in_range(there[1], start.size(1)), paths, impossible);
            };
            const Expr sum =
                call(libm::logaddexp, {call(libm::logaddexp, {from(0), from(1)}), from(2)});
            return where(is_within(time, at[0]), sum + score(time, at), from(0));
          })};
        })[0];
    return backward ? all.view(all.sizes(),
                               [&](const Coords& at) { return replaced(at, 0, steps - 1 - at[0]); })
                    : all;
  }

  Tensor losses(const Tensor& forward) const {
    const Tensor ends = select(forward, 0, forward.size(0) - 1);
    return builder_.map(lengths_.sizes(), scores_.dtype(), [&](const Coords& at) {
      const Expr length = lengths_.at(at);
      const auto ending = [&](int back) {
        return ends.at({at[0], ir::to_index(length * 2 - back, ends.size(1))});
      };
      const Expr time = times_.at(at);
      const Expr valid =
          builder_.checked((length >= 0) & (time >= 0) & (time <= from_index(scores_.size(0))),
                           "a length is negative, or beyond log_probs");
      return -call(libm::logaddexp,
                   {ending(0), where(valid & (length > 0), ending(1), ir::lowest(ends.dtype()))});
    });
  }

  Tensor gradient(const Call& c) const {
    const Tensor forward = transpose(c.tensor("log_alpha"), 0, 1);
    require_sizes(forward, inserted(labels_.sizes(), 0, scores_.size(0)), "log_alpha");
    const Tensor backward = paths(true);
    const Tensor loss = c.tensor("neg_log_likelihood");
    const Tensor shares = builder_.scatter(
        zeros(builder_, scores_.sizes(), backward.dtype()), backward.sizes(),
        [&](const Coords& at) {
          const Coords state = last(at, 2);
          return Write{{at[0], at[1], class_of(state)},
                       call(libm::exp, {forward.at(at) + backward.at(at) + loss.at({at[1]}) -
                                        score(at[0], state)}),
                       from_index(at[2]) <= lengths_.at({at[1]}) * 2};
        },
        &fn::add);
    return builder_.map(scores_.sizes(), scores_.dtype(), [&](const Coords& at) {
      const Expr usual =
          (call(libm::exp, {scores_.at(at)}) - shares.at(at)) * c.tensor("grad").at({at[1]});
      const Expr unreachable = number_like(c.flag("zero_infinity") ? 0 : NAN, usual);
      return where(is_within(at[0], at[1]),
                   where(is_infinite(loss.at({at[1]})), unreachable, usual), number_like(0, usual));
    });
  }

  const Tensor& lengths() const { return lengths_; }

 private:
  Tensor labels_of(const Tensor& targets, const Index& states, const Expr& blank) const {
    require_rank(targets, 1, 2, "targets");
    if (targets.rank() == 2)
      builder_.require_equal(targets.size(0), lengths_.size(0),
                             "the examples of targets and of log_probs");
    const Tensor ends = builder_.scan(lengths_, 0, fn::add, constant(0, DType::Int32));
    return builder_.map({lengths_.size(0), states}, DType::Int32, [&](const Coords& at) {
      const Expr length = lengths_.at({at[0]});
      Expr position = from_index(at[1] / 2);
      const Expr is_label = ir::less(0, at[1] % 2) & (position < length);
      if (targets.rank() == 1) position = position + ends.at({at[0]}) - length;
      const auto [place, exists] = builder_.checked_index(position, targets.size(-1), false);
      const auto [label, valid] = builder_.checked_index(
          cast(targets.at(targets.rank() == 1 ? Coords{place} : Coords{at[0], place}),
               DType::Int32),
          scores_.size(2), false);
      return guard(is_label, where(exists & valid, from_index(label), blank), blank);
    });
  }

  Index class_of(const Coords& state) const {
    return ir::to_index(labels_.at(state), scores_.size(2));
  }
  Expr score(const Index& time, const Coords& state) const {
    return scores_.at({time, state[0], class_of(state)});
  }
  Expr is_within(const Index& time, const Index& example) const {
    return from_index(time) < times_.at({example});
  }

  Builder& builder_;
  Tensor scores_;
  Tensor times_;
  Tensor lengths_;
  Tensor labels_;
};

Tensor reduced_loss(const Call& c) {
  const Alignments alignments(c);
  const int64_t reduction = c.integer("reduction");
  const Tensor raw = alignments.losses(alignments.paths(false));
  const Tensor each =
      elementwise({raw, alignments.lengths()}, raw.dtype(), raw.dtype(), [&](const Exprs& x) {
        const Expr loss =
            c.flag("zero_infinity") ? where(is_infinite(x[0]), number_like(0, x[0]), x[0]) : x[0];
        return reduction == 1 ? loss / maximum(x[1], 1) : loss;
      });
  if (reduction == 0) return c.self().rank() == 2 ? select(each, 0, 0) : each;
  return apply_builtin(reduction == 1 ? "aten.mean.default" : "aten.sum.default", {each});
}

}  // namespace

void define_ctc(Registry& r) {
  constexpr std::string_view kGiven = "log_probs, targets, input_lengths, target_lengths";
  r.def(fmt::format("_ctc_loss.default|Tensor({}, blank=0, ~zero_infinity=False)", kGiven),
        [](const Call& c) {
          const Alignments alignments(c);
          const Tensor forward = alignments.paths(false);
          return List{alignments.losses(forward),
                      convert(transpose(forward, 0, 1), c.self().dtype())};
        });
  r.def(fmt::format("_ctc_loss_backward.default|Tensor(grad, {}, neg_log_likelihood, log_alpha, "
                    "blank, zero_infinity=False)",
                    kGiven),
        [](const Call& c) { return Alignments(c).gradient(c); });
  r.def(
      fmt::format("ctc_loss.IntList|Tensor({}, blank=0, reduction=1, zero_infinity=False)", kGiven),
      reduced_loss);
}

}  // namespace pumice::ops
