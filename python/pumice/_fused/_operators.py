"""What the fused operators share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._untraced import untraced

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
PLAIN: dict[Any, Callable[..., Any]] = {}

_library = torch.library.Library("pumice", "DEF")


def define(schema: str, plain: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _library.define(schema)
    op = getattr(torch.ops.pumice, name).default

    @untraced
    def as_traced(*args: Any) -> Any:
        """The results have the dtypes and the strides that a tracer expects."""
        with torch.autocast(args[0].device.type, enabled=False):
            results, empty = plain(*args), fake(*args)
        if torch.is_tensor(empty):
            return empty.copy_(results)
        return tuple(x if x is None else x.copy_(y) for x, y in zip(empty, results, strict=True))

    _library.impl(name, as_traced, "CPU")
    torch.library.register_fake(op, fake, lib=_library)
    PLAIN[op] = as_traced
    return op


def is_transformed() -> bool:
    """Whether forward-mode derivatives or a transform such as vmap must see plain steps."""
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return bool(has_tangents or torch._C._are_functorch_transforms_active())


def takes_plain_steps() -> bool:
    """Whether a backward pass is itself differentiated or batched."""
    return bool(torch.is_grad_enabled() or is_transformed())


def gradients(function: Callable[..., Any], inputs: Sequence[Any], upstream: Any) -> Any:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return torch.func.vjp(function, *inputs)[1](upstream)
