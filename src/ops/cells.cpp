#include "ops/cells.h"

#include "builder/formulas.h"
#include "ops/families.h"

namespace pumice::ops {
namespace {

Expr tanh_of(const Expr& x) { return call(fn::tanh, {x}); }

}  // namespace

Formulas unstacked(const Tensor& all, int count, const Tensor& like,
                   const std::optional<Tensor>& bias) {
  const int axis = like.rank() - 1;
  require_sizes(all, replaced(like.sizes(), axis, like.size(-1) * count), "the gates");
  if (bias) require_sizes(*bias, {all.size(-1)}, "a bias");
  return [=](const Coords& at) {
    Exprs each;
    for (int i = 0; i < count; ++i) {
      const Index column = at[axis] + like.size(-1) * i;
      each.push_back(all.at(replaced(at, axis, column)));
      if (bias) each.back() = each.back() + bias->at({column});
    }
    return each;
  };
}

Tensor stacked(const Formulas& formulas, const std::vector<int>& positions, const Tensor& like) {
  std::vector<Tensor> each;
  for (const int i : positions) {
    each.push_back(like.builder().map(like.sizes(), like.dtype(),
                                      [&](const Coords& at) { return formulas(at)[i]; }));
  }
  return each.size() == 1 ? each[0] : cat(each, like.rank() - 1);
}

Formulas cell_step(Cell cell, const Tensor& of_input, const Tensor& of_hidden,
                   const Tensor& carried, const std::optional<Tensor>& input_bias,
                   const std::optional<Tensor>& hidden_bias) {
  const int gates = gates_of(cell);
  return [cell, carried, inputs = unstacked(of_input, gates, carried, input_bias),
          hiddens = unstacked(of_hidden, gates, carried, hidden_bias)](const Coords& at) -> Exprs {
    const Exprs x = inputs(at);
    const Exprs h = hiddens(at);
    if (cell == Cell::Tanh) return {tanh_of(x[0] + h[0])};
    if (cell == Cell::Relu) return {maximum(x[0] + h[0], 0)};
    const Expr first = sigmoid(x[0] + h[0]);  // the input gate, or a GRU's reset gate
    const Expr keep = sigmoid(x[1] + h[1]);
    const Expr old = carried.at(at);
    const Expr fresh = tanh_of(x[2] + (cell == Cell::Gru ? first * h[2] : h[2]));
    if (cell == Cell::Gru) return {(old - fresh) * keep + fresh, first, keep, fresh, old, h[2]};
    const Expr output = sigmoid(x[3] + h[3]);
    const Expr memory = keep * old + first * fresh;
    return {output * tanh_of(memory), memory, first, keep, fresh, output};
  };
}

Exprs lstm_gradients(std::span<const Expr> saved, const Expr& old, const Expr& memory,
                     const Expr& of_hidden, const Expr& of_memory) {
  const auto& [input, keep, fresh, output] = std::tie(saved[0], saved[1], saved[2], saved[3]);
  const Expr squashed = tanh_of(memory);
  const Expr total = of_hidden * output * (1 - squashed * squashed) + of_memory;
  return {total * fresh * input * (1 - input), total * old * keep * (1 - keep),
          total * input * (1 - fresh * fresh), of_hidden * squashed * output * (1 - output),
          total * keep};
}

Exprs gru_gradients(std::span<const Expr> saved, const Expr& of_hidden) {
  const auto& [reset, keep, fresh, old, hidden] =
      std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
  const Expr inner = of_hidden * (1 - keep) * (1 - fresh * fresh);
  return {inner * hidden * reset * (1 - reset), of_hidden * (old - fresh) * keep * (1 - keep),
          inner * reset, inner, of_hidden * keep};
}

}  // namespace pumice::ops
