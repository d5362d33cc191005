// Recurrent networks. A layer's inputs are multiplied for all steps at once, which leaves one thin
// matmul and the gates for the body of a recurrence.
#include "ops/cells.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

/// The hidden state, and for an LSTM the cell state after it.
using State = std::vector<Tensor>;

struct Linear {
  Tensor weight;
  std::optional<Tensor> bias;

  Tensor operator()(const Tensor& x) const {
    require_rank(weight, 2, 2, "a weight");
    Tensor y = matmul(x, transpose(weight, 0, 1));
    if (!bias) return y;
    return elementwise({y, *bias}, y.dtype(), y.dtype(),
                       [](const Exprs& e) { return e[0] + e[1]; });
  }
};

State advance(Cell cell, const Tensor& of_input, const Tensor& of_hidden, const State& state) {
  // Both results of an LSTM compute its cell state, so that neither waits for the other.
  const Formulas step = cell_step(cell, of_input, of_hidden, state.back());
  State next;
  for (int i = 0; i < count(state); ++i) next.push_back(stacked(step, {i}, state.back()));
  return next;
}

/// What PyTorch's layers call for each step on a GPU. The last result is for the backward pass.
List fused_cell(const Call& c, Cell cell) {
  const Tensor carried = c.tensor(cell == Cell::Lstm ? "cx" : "hx");
  require_rank(carried, 2, 2, "the state");
  const Formulas step = cell_step(cell, c.tensor("input_gates"), c.tensor("hidden_gates"), carried,
                                  c.optional("input_bias"), c.optional("hidden_bias"));
  const auto pick = [&](const std::vector<int>& positions) {
    return stacked(step, positions, carried);
  };
  if (cell == Cell::Gru) return {pick({0}), pick({1, 2, 3, 4, 5})};
  return {pick({0}), pick({1}), pick({2, 3, 4, 5})};
}

/// Without a bias, nothing reads this.
Tensor bias_gradient(const Tensor& gates) {
  return apply_builtin("aten.sum.dim_IntList", {gates, List{Index(0)}});
}

List lstm_cell_backward(const Call& c) {
  const Tensor old = c.tensor("cx");
  const Formulas saved = unstacked(c.tensor("workspace"), 4, old);
  const Formulas gradients = [&](const Coords& at) -> Exprs {
    const auto given = [&](std::string_view name) {
      return c.has(name) ? c.tensor(name).at(at) : constant(0, old.dtype());
    };
    return lstm_gradients(saved(at), old.at(at), c.tensor("cy").at(at), given("grad_hy"),
                          given("grad_cy"));
  };
  const Tensor gates = stacked(gradients, {0, 1, 2, 3}, old);
  return {gates, stacked(gradients, {4}, old), bias_gradient(gates)};
}

List gru_cell_backward(const Call& c) {
  const Tensor given = c.tensor("grad_hy");
  const Formulas saved = unstacked(c.tensor("workspace"), 5, given);
  const Formulas gradients = [&](const Coords& at) {
    return gru_gradients(saved(at), given.at(at));
  };
  const Tensor of_input = stacked(gradients, {0, 1, 3}, given);
  const Tensor of_hidden = stacked(gradients, {0, 1, 2}, given);
  return {of_input, of_hidden, stacked(gradients, {4}, given), bias_gradient(of_input),
          bias_gradient(of_hidden)};
}

State initial_state(const Call& c, Cell cell) {
  if (cell != Cell::Lstm) return {c.tensor("hx")};
  State state = c.tensors("hx");
  if (state.size() != 2) fail("an LSTM takes two states, not {}", state.size());
  return state;
}

Item one_step(const Call& c, Cell cell) {
  const auto linear = [&](const char* weight, const char* bias) {
    return Linear{c.tensor(weight), c.optional(bias)};
  };
  const State state = initial_state(c, cell);
  const State next =
      advance(cell, linear("w_ih", "b_ih")(c.self()), linear("w_hh", "b_hh")(state[0]), state);
  return cell == Cell::Lstm ? Item(List(next.begin(), next.end())) : Item(next[0]);
}

/// One direction of one layer.
class Direction {
 public:
  /// `parameters` are w_ih, w_hh, the two biases if there are any, and the projection if there is
  /// one.
  Direction(Cell cell, const Tensor& x, std::span<const Tensor> parameters, bool backward)
      : cell_(cell), parameters_(parameters), backward_(backward), inputs_(linear(0)(x)) {}

  /// An LSTM's two states are one tensor where they have one shape, so that one kernel makes both.
  std::vector<Carry> carries(const State& state) const {
    if (is_paired()) return {{cat({unsqueeze(state[0], 0), unsqueeze(state[1], 0)}, 0), true}};
    if (cell_ == Cell::Lstm) return {{state[0], true}, {state[1]}};
    return {{state[0], true}};
  }

  std::vector<Tensor> next(const Index& step, std::span<const Tensor> carried) const {
    const State state = state_of(carried);
    const Tensor of_input = select(inputs_, 0, time_of(step));
    const Tensor of_hidden = linear(1)(state[0]);
    if (is_paired()) {
      const Formulas formulas = cell_step(cell_, of_input, of_hidden, state[1]);
      const Tensor& pair = carried[0];
      return {pair.builder().map(pair.sizes(), pair.dtype(), [&](const Coords& at) {
        const Exprs both = formulas(removed(at, 0));
        return where(ir::less(at[0], 1), both[0], both[1]);
      })};
    }
    State after = advance(cell_, of_input, of_hidden, state);
    if (projects()) after[0] = Linear{parameters_.back()}(after[0]);
    return after;
  }

  /// These two take what the recurrence returns.
  Tensor outputs(std::span<const Tensor> results) const {
    const Tensor all = is_paired() ? select(results[0], 1, 0) : results[0];
    return all.view(all.sizes(), [&](const Coords& at) { return replaced(at, 0, time_of(at[0])); });
  }

  State final_state(std::span<const Tensor> results) const {
    std::vector<Tensor> carried(results.begin(), results.end());
    carried[0] = select(carried[0], 0, inputs_.size(0) - 1);
    return state_of(carried);
  }

 private:
  bool projects() const { return parameters_.size() % 2 != 0; }
  bool is_paired() const { return cell_ == Cell::Lstm && !projects(); }
  Index time_of(const Index& step) const { return backward_ ? inputs_.size(0) - 1 - step : step; }

  Linear linear(int i) const {
    return {parameters_[i],
            parameters_.size() >= 4 ? std::optional(parameters_[2 + i]) : std::nullopt};
  }

  State state_of(std::span<const Tensor> carried) const {
    if (is_paired()) return {select(carried[0], 0, 0), select(carried[0], 0, 1)};
    return {carried.begin(), carried.end()};
  }

  Cell cell_;
  std::span<const Tensor> parameters_;
  bool backward_;
  Tensor inputs_;
};

/// The directions of a layer run in one loop. Returns their outputs side by side, and leaves the
/// last states in `states`.
Tensor run_layer(const Tensor& x, const std::vector<Direction>& directions,
                 std::vector<State>& states) {
  std::vector<Carry> carries;
  for (int i = 0; i < count(directions); ++i)
    std::ranges::copy(directions[i].carries(states[i]), std::back_inserter(carries));
  const auto share = [&](const std::vector<Tensor>& all, int i) {
    const std::size_t each = all.size() / directions.size();
    return std::span(all).subspan(i * each, each);
  };
  const std::vector<Tensor> results = x.builder().recurrence(
      x.size(0), carries, [&](const Index& step, const std::vector<Tensor>& carried) {
        std::vector<Tensor> next;
        for (int i = 0; i < count(directions); ++i)
          std::ranges::copy(directions[i].next(step, share(carried, i)), std::back_inserter(next));
        return next;
      });
  std::vector<Tensor> outputs;
  for (int i = 0; i < count(directions); ++i) {
    outputs.push_back(directions[i].outputs(share(results, i)));
    states[i] = directions[i].final_state(share(results, i));
  }
  return cat(outputs, 2);
}

List run_layers(const Call& c, Cell cell) {
  const int64_t layers = c.integer("num_layers");
  const int directions = c.flag("bidirectional") ? 2 : 1;
  if (c.flag("train") && layers > 1 && c.real("dropout") != 0)
    unsupported("it drops out at random in training mode; call model.eval() before exporting");
  const State initial = initial_state(c, cell);
  for (const Tensor& part : initial) {
    require_rank(part, 3, 3, "a state");
    c.builder().require_equal(part.size(0), Index(layers) * directions,
                              "the states and the layers");
  }
  const std::vector<Tensor> parameters = c.tensors("params");
  const bool projects = initial.front().size(2) != initial.back().size(2);
  const std::size_t each = (c.flag("has_biases") ? 4 : 2) + (projects ? 1 : 0);
  if (parameters.size() != each * layers * directions)
    fail("{} parameters do not suit {} layers", parameters.size(), layers);

  require_rank(c.self(), 3, 3, "the input");
  const int time = c.flag("batch_first") ? 1 : 0;
  Tensor x = transpose(c.self(), 0, time);
  std::vector<std::vector<Tensor>> finals(initial.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    std::vector<Direction> ways;
    std::vector<State> states(directions);
    for (int direction = 0; direction < directions; ++direction) {
      const int64_t slot = layer * directions + direction;
      for (const Tensor& part : initial) states[direction].push_back(select(part, 0, slot));
      ways.emplace_back(cell, x, std::span(parameters).subspan(slot * each, each), direction == 1);
    }
    x = run_layer(x, ways, states);
    for (const State& state : states)
      for (int i = 0; i < count(state); ++i) finals[i].push_back(unsqueeze(state[i], 0));
  }
  List results{transpose(x, 0, time)};
  for (const auto& parts : finals) results.emplace_back(cat(parts, 0));
  return results;
}

}  // namespace

void define_recurrent(Registry& r) {
  const auto def = [&](std::string_view name, Cell cell) {
    r.def(fmt::format("{}.input(input, hx, params, has_biases, num_layers, ~dropout, train, "
                      "bidirectional, batch_first)",
                      name),
          [cell](const Call& c) { return run_layers(c, cell); });
    r.def(fmt::format("{}_cell(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)", name),
          [cell](const Call& c) { return one_step(c, cell); });
  };
  def("lstm", Cell::Lstm);
  def("gru", Cell::Gru);
  def("rnn_tanh", Cell::Tanh);
  def("rnn_relu", Cell::Relu);
  r.def("_thnn_fused_lstm_cell(input_gates, hidden_gates, cx, input_bias=None, hidden_bias=None)",
        [](const Call& c) { return fused_cell(c, Cell::Lstm); });
  r.def("_thnn_fused_gru_cell(input_gates, hidden_gates, hx, input_bias=None, hidden_bias=None)",
        [](const Call& c) { return fused_cell(c, Cell::Gru); });
  r.def("_thnn_fused_lstm_cell_backward_impl(grad_hy, grad_cy, cx, cy, workspace, ~has_bias)",
        lstm_cell_backward);
  r.def("_thnn_fused_gru_cell_backward(grad_hy, workspace, ~has_bias)", gru_cell_backward);
}

}  // namespace pumice::ops
