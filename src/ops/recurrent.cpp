// Recurrent networks, unrolled. A layer's inputs are multiplied for all steps at once, which leaves
// one thin product and the gates for each step.
#include "ops/families.h"
#include "ops/products.h"
#include "ops/views.h"

namespace pumice::ops {
namespace {

enum class Cell : std::uint8_t { Lstm, Gru, Tanh, Relu };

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

/// The next state, from the shares that the input and the hidden state have in the gates.
State advance(Cell cell, const Tensor& of_input, const Tensor& of_hidden, const State& state) {
  const Tensor& carried = state.back();
  const int gates = cell == Cell::Lstm ? 4 : (cell == Cell::Gru ? 3 : 1);
  const Index& width = carried.size(-1);
  const int axis = carried.rank() - 1;
  require_sizes(of_input, replaced(carried.sizes(), axis, width * gates), "the gates");
  require_sizes(of_hidden, of_input.sizes(), "the gates");
  const auto share = [&](const Tensor& all, int gate, const Coords& at) {
    return all.at(replaced(at, axis, at[axis] + width * gate));
  };
  const auto open = [&](const ir::Function& function, int gate, const Coords& at) {
    return ir::call(function, {share(of_input, gate, at) + share(of_hidden, gate, at)});
  };
  const auto map = [&](const ElementAt& element) {
    return carried.builder().map(carried.sizes(), carried.dtype(), element);
  };
  if (cell == Cell::Lstm) {
    // Both results compute this, so that neither waits for the other.
    const auto memory = [&](const Coords& at) {
      return open(fn::sigmoid, 1, at) * carried.at(at) +
             open(fn::sigmoid, 0, at) * open(fn::tanh, 2, at);
    };
    return {map([&](const Coords& at) {
              return open(fn::sigmoid, 3, at) * ir::call(fn::tanh, {memory(at)});
            }),
            map(memory)};
  }
  return {map([&](const Coords& at) {
    if (cell == Cell::Tanh) return open(fn::tanh, 0, at);
    if (cell == Cell::Relu) return maximum(share(of_input, 0, at) + share(of_hidden, 0, at), 0);
    const Expr fresh = ir::call(
        fn::tanh, {share(of_input, 2, at) + open(fn::sigmoid, 0, at) * share(of_hidden, 2, at)});
    return (carried.at(at) - fresh) * open(fn::sigmoid, 1, at) + fresh;
  })};
}

State initial_state(const Call& c, Cell cell) {
  if (cell != Cell::Lstm) return {c.tensor("hx")};
  State state = c.tensors("hx");
  if (state.size() != 2) fail("an LSTM takes two states, not {}", state.size());
  return state;
}

Item one_step(const Call& c, Cell cell) {
  const auto linear = [&](const char* weight, const char* bias) {
    return Linear{c.tensor(weight), c.has(bias) ? std::optional(c.tensor(bias)) : std::nullopt};
  };
  const State state = initial_state(c, cell);
  const State next =
      advance(cell, linear("w_ih", "b_ih")(c.self()), linear("w_hh", "b_hh")(state[0]), state);
  return cell == Cell::Lstm ? Item(List(next.begin(), next.end())) : Item(next[0]);
}

/// One direction of one layer. `parameters` are w_ih, w_hh, the two biases if there are any, and
/// the projection if there is one. Returns all hidden states, and leaves the last in `state`.
Tensor run_direction(Cell cell, const Tensor& x, std::span<const Tensor> parameters, bool backward,
                     State& state) {
  const auto linear = [&](int i) {
    return Linear{parameters[i],
                  parameters.size() >= 4 ? std::optional(parameters[2 + i]) : std::nullopt};
  };
  constexpr int64_t kMostSteps = 1 << 16;
  const int64_t steps = x.size(0).value();
  if (steps > kMostSteps) unsupported("a sequence of {} steps is too long to unroll", steps);
  const Tensor inputs = linear(0)(x);
  std::vector<Tensor> outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = backward ? steps - 1 - i : i;
    state = advance(cell, select(inputs, 0, step), linear(1)(state[0]), state);
    if (parameters.size() % 2 != 0) state[0] = Linear{parameters.back()}(state[0]);
    outputs[step] = unsqueeze(state[0], 0);
  }
  return cat(outputs, 0);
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
    std::vector<Tensor> outputs;
    for (int direction = 0; direction < directions; ++direction) {
      const int64_t slot = layer * directions + direction;
      State state;
      for (const Tensor& part : initial) state.push_back(select(part, 0, slot));
      outputs.push_back(run_direction(cell, x, std::span(parameters).subspan(slot * each, each),
                                      direction == 1, state));
      for (int i = 0; i < count(state); ++i) finals[i].push_back(unsqueeze(state[i], 0));
    }
    x = cat(outputs, 2);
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
}

}  // namespace pumice::ops
