"""Operators in terms of others, where PyTorch has no decomposition."""

from collections.abc import Callable
from typing import Any

import torch

from .._core import Kernel, UnsupportedError
from ._random import seeded

aten = torch.ops.aten


def _unavailable(error: Exception | None, *_: Any, **__: Any) -> Any:
    raise error or UnsupportedError("the bounds of random integers must be below 2^63")


_draw = seeded(Kernel("aten.randint.low", "T", -1, _unavailable))


def _equal(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and (a == b).all())


def _random(tensor: Any, low: int = 0, high: int | None = None, **options: Any) -> Any:
    if high is None:
        exact = 2 / torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else None
        high = (
            int(exact) + 1
            if exact
            else 2
            if tensor.dtype == torch.bool
            else min(torch.iinfo(tensor.dtype).max + 1, 2**63 - 1)
        )
    return tensor.copy_(_draw(low, high, tensor.shape, dtype=torch.int64, **options))


def _shrink_backward(gradient: Any, x: Any, threshold: float) -> Any:
    return gradient.masked_fill(x.abs() <= threshold, 0)


def _replication_backward(gradient: Any, x: Any, padding: list[int]) -> Any:
    for axis, before in zip(range(-1, -4, -1), padding[::2], strict=False):
        sources = torch.arange(-before, gradient.shape[axis] - before, device=x.device)
        size = list(gradient.shape)
        size[axis] = x.shape[axis]
        gradient = gradient.new_zeros(size).index_add(
            axis, sources.clamp(0, size[axis] - 1), gradient
        )
    return gradient


def _unscale(gradients: list[Any], found_inf: Any, inverse_scale: Any) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(inverse_scale.reshape(()))


def _update_scale(
    scale: Any, successes: Any, found_inf: Any, growth: float, backoff: float, interval: int
) -> Any:
    failed = found_inf.reshape(()) != 0
    grows = ~failed & (successes + 1 == interval)
    grown = torch.where(grows & (scale * growth).isfinite(), scale * growth, scale)
    successes.copy_(torch.where(failed | grows, 0, successes + 1))
    return scale.copy_(torch.where(failed, scale * backoff, grown))


def _adam_step(decoupled: bool) -> Callable[..., None]:
    def step(
        *lists: list[Any],
        lr: Any,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        maximize: bool,
        grad_scale: Any = None,
        found_inf: Any = None,
    ) -> None:
        if found_inf is not None and found_inf.item():
            return
        weights, gradients, means, squares, peaks, counts = lists
        for i, weight in enumerate(weights):
            gradient = gradients[i] if grad_scale is None else gradients[i].div_(grad_scale)
            gradient = -gradient if maximize else gradient
            if decoupled:
                weight.mul_(1 - lr * weight_decay)
            elif weight_decay:
                gradient = gradient.add(weight, alpha=weight_decay)
            means[i].lerp_(gradient, 1 - beta1)
            square = squares[i].lerp_(gradient * gradient, 1 - beta2)
            if amsgrad:
                square = peaks[i].clamp_min_(square)
            spread = (square / (1 - beta2 ** counts[i])).sqrt_().add_(eps)
            weight.addcdiv_(means[i] * (lr / (beta1 ** counts[i] - 1)), spread)

    return step


def _with_bias(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(x: Any, hidden: Any, cell: Any, x_bias: Any = None, hidden_bias: Any = None) -> Any:
    enter, forget, new, leave = (_with_bias(x, x_bias) + _with_bias(hidden, hidden_bias)).chunk(
        4, 1
    )
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru_cell(x: Any, hidden: Any, state: Any, x_bias: Any = None, hidden_bias: Any = None) -> Any:
    ours, theirs = _with_bias(x, x_bias).chunk(3, 1), _with_bias(hidden, hidden_bias).chunk(3, 1)
    new = (ours[2] + (ours[0] + theirs[0]).sigmoid() * theirs[2]).tanh()
    return new + (ours[1] + theirs[1]).sigmoid() * (state - new), state.new_empty(0)


# Autograd follows the steps of these, so they need no workspace and no backward operator.
DIFFERENTIATED: dict[Any, Callable[..., Any]] = {
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_gru_cell.default: _gru_cell,
}


def _assert(condition: Any, message: str = "an assertion failed") -> None:
    if not condition:
        raise RuntimeError(message)


def _linear_gradient(forward: Any) -> Callable[..., Any]:
    """The gradient of a linear operator along each axis is its matrix there, transposed."""

    def backward(gradient: Any, output_size: list[int], input_size: list[int], *rest: Any) -> Any:
        axes = len(output_size)
        flags = [value for value in rest if isinstance(value, bool)]
        scales = [*rest[len(flags) :], *[None] * axes][:axes]
        for axis, (old, new) in enumerate(zip(input_size[2:], output_size, strict=True)):
            units = torch.eye(old, dtype=gradient.dtype, device=gradient.device)
            units = units.reshape(1, old, *[old if i == axis else 1 for i in range(axes)])
            size = [new if i == axis else 1 for i in range(axes)]
            own = [scales[i] if i == axis else None for i in range(axes)]
            matrix = forward(units, size, *flags, *own).reshape(old, new)
            gradient = (gradient.movedim(axis + 2, -1) @ matrix.T).movedim(-1, axis + 2)
        return gradient.contiguous()

    return backward


_RESAMPLINGS = [
    *(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
]

COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten.equal.default: _equal,
    aten._fused_adam_.default: _adam_step(decoupled=False),
    aten._fused_adamw_.default: _adam_step(decoupled=True),
    aten.replication_pad1d_backward.default: _replication_backward,
    aten.replication_pad2d_backward.default: _replication_backward,
    aten.replication_pad3d_backward.default: _replication_backward,
    aten.hardshrink_backward.default: _shrink_backward,
    aten.softshrink_backward.default: _shrink_backward,
    aten._efficientzerotensor.default: torch.zeros,
    aten.random_.default: _random,
    aten.random_.to: lambda tensor, high, **options: _random(tensor, 0, high, **options),
    getattr(aten.random_, "from"): _random,
    aten._assert_async.default: _assert,
    aten._assert_async.msg: _assert,
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
} | {
    getattr(aten, f"{name}_backward").default: _linear_gradient(getattr(aten, name).default)
    for name in _RESAMPLINGS
}
