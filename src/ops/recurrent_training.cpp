// One direction of one recurrent layer for autograd, whose backward pass is a recurrence too. It
// works the gates out again, for all steps in one matmul, so that only the states are saved.
#include <map>

#include "builder/formulas.h"
#include "ops/cells.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Expr chosen(const Exprs& options, const Index& position) {
  Expr choice = options.back();
  for (int i = count(options) - 2; i >= 0; --i)
    choice = where(ir::less(position, i + 1), options[i], choice);
  return choice;
}

/// `gates` has the input's share of the gates, as [steps, batch, gates * width]. A state has the
/// hidden one, and for an LSTM the cell's after it: [1 or 2, batch, width].
struct Layer {
  explicit Layer(const Call& c)
      : builder(c.builder()),
        gates(c.tensor("gates")),
        initial(c.tensor("initial")),
        weight(c.tensor("w_hh")),
        bias(c.optional("b_hh")),
        reversed(c.flag("reverse")) {
    static const std::map<std::string, Cell> cells{{"lstm", Cell::Lstm},
                                                   {"gru", Cell::Gru},
                                                   {"rnn_tanh", Cell::Tanh},
                                                   {"rnn_relu", Cell::Relu}};
    if (!cells.contains(c.text("cell"))) fail("there is no cell '{}'", c.text("cell"));
    cell = cells.at(c.text("cell"));
    require_rank(initial, 3, 3, "the state");
    builder.prefer_fixed(initial.size(0));
    require_rank(gates, 3, 3, "the gates");
    require_rank(weight, 2, 2, "the weight");
    require_sizes(weight, {width() * gates_of(cell), width()}, "the weight");
    require_sizes(gates, {steps(), batch(), weight.size(0)}, "the gates");
    require_sizes(initial, {cell == Cell::Lstm ? 2 : 1, batch(), width()}, "the state");
    if (initial.dtype() != gates.dtype())
      fail("the input is {} and the state {}", gates.dtype(), initial.dtype());
  }

  const Index& steps() const { return gates.size(0); }
  const Index& batch() const { return gates.size(1); }
  const Index& width() const { return weight.size(1); }
  Index time_of(const Index& step) const { return reversed ? steps() - 1 - step : step; }
  /// From the order of time to that of the steps, or back.
  Tensor reordered(const Tensor& x) const {
    return x.view(x.sizes(), [&](const Coords& at) { return replaced(at, 0, time_of(at[0])); });
  }

  /// `state` may have an axis for the steps after its first, and then `of_input` has one too.
  Formulas step(const Tensor& of_input, const Tensor& state) const {
    const Tensor of_hidden = matmul(select(state, 0, 0), transpose(weight, 0, 1));
    return cell_step(cell, of_input, of_hidden, select(state, 0, state.size(0) - 1), {}, bias);
  }

  Builder& builder;
  Tensor gates;
  Tensor initial;
  Tensor weight;
  std::optional<Tensor> bias;
  bool reversed;
  Cell cell = Cell::Lstm;
};

/// The hidden state after each step, and then the last of the state's parts after each.
List forward(const Call& c) {
  const Layer layer(c);
  const Tensor states = layer.builder.recurrence(
      layer.steps(), {{layer.initial, true}},
      [&](const Index& step, const std::vector<Tensor>& carried) {
        const Tensor& state = carried[0];
        const Formulas next = layer.step(select(layer.gates, 0, layer.time_of(step)), state);
        return std::vector{layer.builder.map(state.sizes(), state.dtype(), [&](const Coords& at) {
          Exprs parts = next(removed(at, 0));
          parts.resize(state.size(0).value());
          return chosen(parts, at[0]);
        })};
      })[0];
  const Tensor cells =
      layer.cell == Cell::Lstm ? select(states, 1, 1) : narrow(select(states, 1, 0), 2, 0, 0);
  return {layer.reordered(select(states, 1, 0)), layer.reordered(cells)};
}

class Backward {
 public:
  explicit Backward(const Call& c)
      : c_(c), layer_(c), builder_(c.builder()), wide_(compute_type(layer_.gates.dtype())) {
    const Shape sizes{layer_.steps(), layer_.batch(), layer_.width()};
    const bool is_lstm = layer_.cell == Cell::Lstm;
    std::vector<Tensor> before;
    for (const char* name : {"hidden", "cells"}) {
      if (count(before) == (is_lstm ? 2 : 1)) break;
      require_sizes(c.tensor(name), sizes, name);
      const Tensor start = narrow(layer_.initial, 0, count(before), 1);
      before.push_back(
          unsqueeze(narrow(cat({start, layer_.reordered(c.tensor(name))}, 0), 0, 0, sizes[0]), 0));
    }
    before_ = clone(cat(before, 0));
    builder_.graph()[before_.storage_value()].pinned = true;
    saved_ = layer_.step(layer_.reordered(layer_.gates), before_);
  }

  /// Those of the gates, the initial state, the weight and the bias.
  List run() const {
    const Index& batch = layer_.batch();
    const Index& width = layer_.width();
    const DType dtype = layer_.gates.dtype();
    const int gates = gates_of(layer_.cell);
    const int kept = gates == 1 ? 1 : 4;
    // The gradients of the gates, and the one that goes straight to the state before.
    std::vector<Carry> carries{{zeros(builder_, {batch, kept, width}, dtype), true}};
    if (gates > 1) carries.push_back({zeros(builder_, {batch, width}, wide_)});
    const std::vector<Tensor> carried = builder_.recurrence(
        layer_.steps(), carries, [&](const Index& turn, const std::vector<Tensor>& later) {
          const Formulas gradients = gradients_at(layer_.steps() - 1 - turn, later);
          std::vector next{builder_.map(later[0].sizes(), dtype, [&](const Coords& at) {
            Exprs of_gates = gradients({at[0], at[2]});
            of_gates.resize(kept);
            return chosen(of_gates, at[1]);
          })};
          if (gates > 1) next.push_back(stacked(gradients, {kept}, later[1]));
          return next;
        });
    const Tensor all = carried[0].view(carried[0].sizes(), [&](const Coords& at) {
      return replaced(at, 0, layer_.steps() - 1 - at[0]);
    });
    const Tensor of_hidden = reshape(narrow(all, 2, 0, gates), layer_.gates.sizes());
    const Tensor of_input =
        layer_.cell != Cell::Gru
            ? of_hidden
            : reshape(cat({narrow(all, 2, 0, 2), narrow(all, 2, 3, 1)}, 2), layer_.gates.sizes());

    std::vector<Tensor> first_step = carried;
    first_step[0] = select(all, 0, 0);
    const Formulas passed = passed_back(first_step);
    const Tensor of_initial = builder_.map(layer_.initial.sizes(), dtype, [&](const Coords& at) {
      return chosen(passed(removed(at, 0)), at[0]);
    });
    const Tensor of_weight = builder_.matmul(layer_.weight.sizes(), dtype, {layer_.steps(), batch},
                                             [&](const Coords& at, const Coords& k) {
                                               return std::pair(of_hidden.at({k[0], k[1], at[0]}),
                                                                before_.at({0, k[0], k[1], at[1]}));
                                             });
    return {layer_.reordered(of_input), of_initial, of_weight,
            reduce(of_hidden, {0, 1}, false, dtype,
                   [&](const Fiber& fiber) { return fiber.sum(dtype); })};
  }

 private:
  /// The gradients of a state's parts, from what the step after it carries.
  Formulas passed_back(const std::vector<Tensor>& later) const {
    const Tensor of_gates = reshape(narrow(later[0], 1, 0, gates_of(layer_.cell)),
                                    {layer_.batch(), layer_.weight.size(0)});
    return [through = matmul(of_gates, layer_.weight), later,
            cell = layer_.cell](const Coords& at) -> Exprs {
      if (cell == Cell::Lstm) return {through.at(at), later[1].at(at)};
      return {cell == Cell::Gru ? through.at(at) + later[1].at(at) : through.at(at)};
    };
  }

  Formulas gradients_at(const Index& step, const std::vector<Tensor>& later) const {
    return [this, step, passed = passed_back(later)](const Coords& at) -> Exprs {
      const Coords now = inserted(at, 0, step);
      Exprs given = passed(at);
      for (int i = 0; i < count(given); ++i) {
        const char* name = i == 0 ? "grad_hidden" : "grad_cells";
        if (!c_.has(name)) continue;
        require_sizes(c_.tensor(name), removed(before_.sizes(), 0), name);
        given[i] = given[i] + layer_.reordered(c_.tensor(name)).at(now);
      }
      const Exprs saved = saved_(now);
      const std::span<const Expr> rest(saved);
      switch (layer_.cell) {
        case Cell::Lstm:
          return lstm_gradients(rest.subspan(2), before_.at(inserted(now, 0, 1)), saved[1],
                                given[0], given[1]);
        case Cell::Gru:
          return gru_gradients(rest.subspan(1), given[0]);
        case Cell::Tanh:
          return {given[0] * (1 - saved[0] * saved[0])};
        default:
          return {where(layer_.reordered(c_.tensor("hidden")).at(now) > 0, given[0],
                        number_like(0, given[0]))};
      }
    };
  }

  const Call& c_;
  Layer layer_;
  Builder& builder_;
  DType wide_;
  Tensor before_;  ///< the state before each step: [1 or 2, steps, batch, width]
  Formulas saved_;
};

}  // namespace

void define_recurrent_training(Registry& r) {
  constexpr std::string_view kLayer = "gates, initial, w_hh, b_hh, cell, reverse";
  r.def(fmt::format(":pumice.recurrent_layer.default({})", kLayer), forward);
  r.def(
      fmt::format(
          ":pumice.recurrent_layer_backward.default(grad_hidden, ~grad_cells, {}, hidden, ~cells)",
          kLayer),
      [](const Call& c) { return Backward(c).run(); });
}

}  // namespace pumice::ops
