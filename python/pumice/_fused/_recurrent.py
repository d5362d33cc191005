"""LSTM, GRU and RNN, whose steps through time are one operator, as are those of the gradient."""

from typing import Any

import torch
from torch.nn import functional

from .._untraced import untraced
from ._operators import FLOATS, define, gradients, takes_plain_steps

_MOST_GATES = 1 << 22
_FEWEST_STEPS = 16
_SHORT_STEP = 1 << 22  # multiplications


def _step(cell: str, of_input: Any, of_hidden: Any, state: Any) -> Any:
    if cell == "lstm":
        enter, forget, new, leave = (of_input + of_hidden).chunk(4, 1)
        memory = forget.sigmoid() * state[1] + enter.sigmoid() * new.tanh()
        return leave.sigmoid() * memory.tanh(), memory
    if cell == "gru":
        ours, theirs = of_input.chunk(3, 1), of_hidden.chunk(3, 1)
        new = (ours[2] + (ours[0] + theirs[0]).sigmoid() * theirs[2]).tanh()
        hidden = new + (ours[1] + theirs[1]).sigmoid() * (state[0] - new)
    else:
        hidden = (torch.tanh if cell == "rnn_tanh" else torch.relu)(of_input + of_hidden)
    return hidden, hidden[:, :0]


def _plain(gates: Any, state: Any, weight: Any, bias: Any, cell: str, reverse: bool) -> Any:
    direction, states = -1 if reverse else 1, []
    for of_input in gates.unbind()[::direction]:
        state = _step(cell, of_input, functional.linear(state[0], weight, bias), state)
        states.append(state)
    return tuple(torch.stack(part) for part in zip(*states[::direction], strict=True))


def _empty(gates: Any, initial: Any, _weight: Any, _bias: Any, cell: str, _reverse: bool) -> Any:
    widths = initial.shape[2], initial.shape[2] if cell == "lstm" else 0
    return tuple(gates.new_empty(*gates.shape[:2], width) for width in widths)


def _plain_backward(of_hidden: Any, of_cells: Any, *args: Any) -> Any:
    gates, initial, weight, bias, cell, reverse, _, cells = args
    inputs = gates, initial, weight, weight.new_zeros(weight.shape[0]) if bias is None else bias
    upstream = of_hidden, torch.zeros_like(cells) if of_cells is None else of_cells
    return gradients(lambda *x: _plain(*x, cell, reverse), inputs, upstream)  # type: ignore[call-arg]


def _empty_gradients(
    _hidden: Any, _cells: Any, gates: Any, initial: Any, weight: Any, *_: Any
) -> Any:
    return tuple(map(gates.new_empty, (gates.shape, initial.shape, weight.shape, weight.shape[:1])))


_ARGUMENTS = "Tensor gates, Tensor initial, Tensor w_hh, Tensor? b_hh, str cell, bool reverse"
_forward = define(f"recurrent_layer({_ARGUMENTS}) -> (Tensor, Tensor)", _plain, _empty)
_backward = define(
    f"recurrent_layer_backward(Tensor grad_hidden, Tensor? grad_cells, {_ARGUMENTS}, "
    "Tensor hidden, Tensor cells) -> (Tensor, Tensor, Tensor, Tensor)",
    _plain_backward,
    _empty_gradients,
)


class _Layer(torch.autograd.Function):
    @staticmethod
    @untraced
    def forward(ctx: Any, *args: Any) -> Any:
        states = _forward(*args)
        ctx.save_for_backward(*args[:4], *states)
        ctx.how = args[4:]
        ctx.set_materialize_grads(False)
        return states

    @staticmethod
    @untraced
    def backward(ctx: Any, of_hidden: Any, of_cells: Any) -> Any:
        *inputs, hidden, cells = ctx.saved_tensors
        backward = _plain_backward if takes_plain_steps() else _backward
        of_hidden = torch.zeros_like(hidden) if of_hidden is None else of_hidden
        *found, of_bias = backward(of_hidden, of_cells, *inputs, *ctx.how, hidden, cells)
        return *found, None if inputs[3] is None else of_bias, None, None


def _in_stretches(gates: Any, state: Any, weight: Any, bias: Any, cell: str, reverse: bool) -> Any:
    """All hidden states and the last state. A backward pass needs thrice its gates' memory."""
    stretches, direction, hiddens = [gates], -1 if reverse else 1, []
    if torch.is_grad_enabled() and all(isinstance(size, int) for size in gates.shape):
        stretches = gates.split(max(_MOST_GATES // gates.shape[1:].numel(), _FEWEST_STEPS))
    for stretch in stretches[::direction]:
        states = _Layer.apply(stretch, state, weight, bias, cell, reverse)
        hiddens.append(states[0])
        state = torch.stack([steps[0 if reverse else -1] for steps in states[: len(state)]])
    # This is a copy, so the caller may write to it.
    return torch.cat(hiddens[::direction]), state


def _layers(cell: str, x: Any, parts: list[Any], weights: list[Any], *how: Any) -> Any:
    has_biases, layers, dropout, train, bidirectional = how
    directions, each = 1 + bidirectional, 2 + 2 * has_biases
    initial, lasts = torch.stack(parts, 1).unbind(), []
    for layer in range(layers):
        if layer and train and dropout:
            x = functional.dropout(x, dropout)
        outputs = []
        for reverse in (False, True)[:directions]:
            place = layer * directions + reverse
            w_ih, w_hh, b_ih, b_hh = (*weights[place * each : (place + 1) * each], None, None)[:4]
            gates = functional.linear(x, w_ih, b_ih)
            hidden, last = _in_stretches(gates, initial[place], w_hh, b_hh, cell, reverse)
            outputs.append(hidden)
            lasts.append(last.unbind())
        x = torch.cat(outputs, 2) if bidirectional else outputs[0]
    return x, *map(torch.stack, zip(*lasts, strict=True))


def recurrent(cell: str, x: Any, state: Any, weights: list[Any], *how: Any) -> Any:
    has_biases, layers, _, _, bidirectional, batch_first = how
    parts = list(state) if cell == "lstm" else [state]
    everything, count = [x, *parts, *weights], layers * (1 + bidirectional)
    casts = torch.is_autocast_enabled(x.device.type)
    suits = (
        all(t.dtype in FLOATS and (casts or t.dtype == x.dtype) for t in everything)
        and all(t.device == x.device and t.numel() != 0 for t in everything)
        and all(t.dim() == 3 for t in (x, *parts))
        and len(weights) == count * (2 + 2 * has_biases)  # Projections would add some.
        and all(t.shape[:2] == (count, x.shape[1 - batch_first]) for t in parts)
    )
    if not suits:
        return NotImplemented
    x = x.transpose(0, 1) if batch_first else x
    dtype = torch.get_autocast_dtype(x.device.type) if casts else x.dtype
    # A short step takes no longer in float32, and rounding errors add up over time.
    work = x.shape[1] * max(weight.numel() for weight in weights)
    inner = torch.float32 if isinstance(work, int) and work <= _SHORT_STEP else dtype
    with torch.autocast(x.device.type, enabled=False):
        parts, weights = ([t.to(inner) for t in some] for some in (parts, weights))
        x, *lasts = (t.to(dtype) for t in _layers(cell, x.to(inner), parts, weights, *how[:5]))
    return x.transpose(0, 1) if batch_first else x, *lasts
