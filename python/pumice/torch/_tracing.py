"""What `torch.compile` believes of the device, which it learns from fake tensors."""

from collections.abc import Callable
from typing import Any

import torch

from . import _private
from ._private import NAME
from ._strides import volume_format

aten = torch.ops.aten

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def _keeping_channels_last(original: Callable[..., Any], first: int) -> Callable[..., Any]:
    """PyTorch takes the convolutions of a device that it does not know to be row-major."""

    def convolve(mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        results = original(mode, op, *args, **kwargs)
        x, weight = args[first : first + 2]
        form = _FORMATS.get(weight.dim())
        if x.fake_device.type != NAME or form not in map(_private.suggest_format, (x, weight)):
            return results

        def last(y: Any) -> Any:
            is_image = y is not None and y.dim() == weight.dim()
            return torch.empty_like(y, memory_format=form) if is_image else y

        with mode:
            if weight.dim() == 5 and volume_format(*args[first:]) != form:
                return results
            return tuple(map(last, results)) if isinstance(results, tuple) else last(results)

    return convolve


def register() -> None:
    for op, first in ((aten.convolution.default, 0), (aten.convolution_backward.default, 1)):
        _private.fake_kernels[op] = _keeping_channels_last(_private.fake_kernels[op], first)
