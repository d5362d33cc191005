"""Forward-mode derivatives of the fused recurrent cells, for which PyTorch has no formula."""

from collections.abc import Callable
from typing import Any

import torch

from . import _private
from ._composites import in_float32

aten = torch.ops.aten


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm(x: Any, hidden: Any, cell: Any, x_bias: Any = None, hidden_bias: Any = None) -> Any:
    enter, forget, new, leave = (_biased(x, x_bias) + _biased(hidden, hidden_bias)).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru(x: Any, hidden: Any, state: Any, x_bias: Any = None, hidden_bias: Any = None) -> Any:
    ours, theirs = _biased(x, x_bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    new = (ours[2] + (ours[0] + theirs[0]).sigmoid() * theirs[2]).tanh()
    return new + (ours[1] + theirs[1]).sigmoid() * (state - new), state.new_empty(0)


def register() -> None:
    # Autograd follows these steps, so their workspace stays empty.
    cells: dict[Any, Callable[..., Any]] = {
        aten._thnn_fused_lstm_cell.default: _lstm,
        aten._thnn_fused_gru_cell.default: _gru,
    }
    for op, steps in cells.items():
        _private.implement_forward_mode(op, in_float32(op, steps))
