"""The fused optimizers, and the operators of `GradScaler`."""

import functools
import math
from typing import Any

import torch

from .. import _core
from . import _private
from ._errors import check_memory

aten = torch.ops.aten


def _refuse(error: _core.Error | None, *_: Any, **__: Any) -> None:
    if error is not None:
        check_memory(error)
    raise error or _core.Error("a fused optimizer needs all its tensors on vulkan, and real")


@functools.cache
def _kernel(name: str) -> _core.Kernel:
    return _core.Kernel(
        f"pumice.{name}_.default", "self", -1, _refuse, manner=_core.Manner.POINTWISE
    )


class _Step:
    """Calls operators of src/ops/optimizers.cpp on all parameters."""

    def __init__(self, gradients: list[Any], parameters: Any, decay: float, options: Any) -> None:
        self._gradients = gradients
        self._scale = options.get("grad_scale")
        decays = (parameters, decay) if decay else (None, None)
        self._common = (
            gradients,
            *decays,
            options["maximize"],
            self._scale,
            options.get("found_inf"),
        )

    def __call__(self, name: str, written: list[Any], *own: Any) -> None:
        args = written, *self._common, *own
        if any(isinstance(x, list) and len(x) != len(written) for x in args):
            raise _core.Error("the lists of a fused optimizer differ in length")
        for i in range(len(_kernel(name).each(*args)), len(written)):
            _kernel(name)(*(x[i] if isinstance(x, list) else x for x in args))

    def finish(self) -> None:
        if self._scale is not None:
            self("unscale", self._gradients)


def _rate(lr: Any) -> Any:
    return lr.item() if torch.is_tensor(lr) and lr.is_cpu else lr


def _as_before(parameters: list[Any], decay: float) -> Any:
    """A parameter's step needs the state unrounded, so it comes first and works that out too."""
    return torch._foreach_mul(parameters, 1) if decay else None


def _adam(decoupled: bool, *lists: list[Any], beta1: float, beta2: float, **options: Any) -> None:
    parameters, gradients, means, squares, peaks, counts = lists
    decay, shrink = (0, options["weight_decay"]) if decoupled else (options["weight_decay"], None)
    step = _Step(gradients, _as_before(parameters, decay), decay, options)
    state = means, squares, peaks if options["amsgrad"] else None, counts
    logarithms = (math.log(beta) if beta else -math.inf for beta in (beta1, beta2))
    rate = _rate(options["lr"])
    step(
        "adam",
        parameters,
        1 - beta1,
        beta2,
        1 - beta2,
        *state,
        rate,
        shrink,
        *logarithms,
        options["eps"],
    )
    if options["amsgrad"]:
        step("adam_peak", peaks, beta2, 1 - beta2, squares)
    step("adam_mean", means, 1 - beta1)
    step("adam_square", squares, beta2, 1 - beta2)
    step.finish()


def _sgd(
    parameters: list[Any], gradients: list[Any], velocities: list[Any], **options: Any
) -> None:
    step = _Step(gradients, parameters, options["weight_decay"], options)
    momentum = options["momentum"]
    if velocities:
        step(
            "sgd_velocity", velocities, momentum, 1 - options["dampening"], options["is_first_step"]
        )
    step("sgd", parameters, momentum, velocities or None, options["nesterov"], _rate(options["lr"]))
    step.finish()


def _adagrad(*lists: list[Any], weight_decay: float, **options: Any) -> None:
    parameters, gradients, sums, counts = lists
    step = _Step(gradients, _as_before(parameters, weight_decay), weight_decay, options)
    counts = [_rate(count) for count in counts]
    step(
        "adagrad",
        parameters,
        sums,
        counts,
        _rate(options["lr"]),
        options["lr_decay"],
        options["eps"],
    )
    step("adagrad_sum", sums)
    step.finish()


def _unscale(gradients: list[Any], found_inf: Any, inverse_scale: Any) -> None:
    if gradients := [x for x in gradients if x.numel()]:
        largest = torch.stack(torch._foreach_norm(gradients, math.inf))
        found_inf.masked_fill_(~largest.isfinite().all(), 1)
        torch._foreach_mul_(gradients, inverse_scale.reshape(()))


def _update_scale(
    scale: Any, successes: Any, found_inf: Any, growth: float, backoff: float, interval: int
) -> Any:
    failed = found_inf.reshape(()) != 0
    grows = ~failed & (successes + 1 == interval)
    grown = torch.where(grows & (scale * growth).isfinite(), scale * growth, scale)
    successes.copy_(torch.where(failed | grows, 0, successes + 1))
    return scale.copy_(torch.where(failed, scale * backoff, grown))


def register() -> None:
    for packet, kernel in (
        (aten._fused_adam_, functools.partial(_adam, False)),
        (aten._fused_adamw_, functools.partial(_adam, True)),
        (aten._fused_sgd_, _sgd),
        (aten._fused_adagrad_, _adagrad),
        (aten._amp_foreach_non_finite_check_and_unscale_, _unscale),
        (aten._amp_update_scale_, _update_scale),
    ):
        for overload in packet.overloads():
            _private.implement(getattr(packet, overload), kernel)
