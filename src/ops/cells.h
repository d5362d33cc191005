// One step of a recurrent layer, and its gradients, element by element.
#pragma once

#include "builder/common.h"

namespace pumice::ops {

enum class Cell : std::uint8_t { Lstm, Gru, Tanh, Relu };

inline int gates_of(Cell cell) { return cell == Cell::Lstm ? 4 : (cell == Cell::Gru ? 3 : 1); }

using Formulas = std::function<Exprs(const Coords&)>;

/// The elements of a tensor that has `count` tensors of the shape of `like` side by side.
Formulas unstacked(const Tensor& all, int count, const Tensor& like,
                   const std::optional<Tensor>& bias = {});

/// The formulas at the `positions` as tensors of the shape of `like`, side by side.
Tensor stacked(const Formulas& formulas, const std::vector<int>& positions, const Tensor& like);

/// One step, from the shares that the input and the hidden state have in the gates. `carried` is an
/// LSTM's cell state, or else the hidden state. It gives the next hidden state, an LSTM's next cell
/// state, and then what the gradients take as `saved`.
Formulas cell_step(Cell cell, const Tensor& of_input, const Tensor& of_hidden,
                   const Tensor& carried, const std::optional<Tensor>& input_bias = {},
                   const std::optional<Tensor>& hidden_bias = {});

/// Those of the four gates, and of the `old` cell state.
Exprs lstm_gradients(std::span<const Expr> saved, const Expr& old, const Expr& memory,
                     const Expr& of_hidden, const Expr& of_memory);
/// Those of the hidden state's three shares, of the input's third, and of the old state directly.
Exprs gru_gradients(std::span<const Expr> saved, const Expr& of_hidden);

}  // namespace pumice::ops
