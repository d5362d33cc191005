"""Pinned memory: that of the host which the GPU copies from and to while the host goes on."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._fx import span
from .._untraced import untraced
from . import _private
from ._errors import check_memory

aten = torch.ops.aten

_FACTORIES = """
    arange empty empty_like empty_strided eye full full_like linspace ones ones_like rand rand_like
    randint randn randn_like randperm tensor zeros zeros_like
"""


def is_pinned(tensor: Any, device: Any = None) -> bool:
    return bool(
        tensor.is_cpu and _core.is_pinned(tensor.data_ptr() or tensor.untyped_storage().data_ptr())
    )


def empty_pinned(like: Any, dtype: Any) -> Any:
    size = span(like.shape, like.stride()) * dtype.itemsize
    try:
        storage = _core.allocate_pinned(max(size, 1)).untyped_storage()
    except _core.Error as error:
        check_memory(error)
        raise
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, like.shape, like.stride())


def _pin(tensor: Any, device: Any = None) -> Any:
    return empty_pinned(tensor, tensor.dtype).copy_(tensor)


@untraced
def _make_pinned(factory: Callable[..., Any], *args: Any, **options: Any) -> Any:
    made = factory(*args, **options | {"pin_memory": False})
    if type(made) is not torch.Tensor:  # A tracer has made it.
        return made
    return made.detach().pin_memory().requires_grad_(made.requires_grad)


@functools.cache
def serve_cpp() -> None:
    """For PyTorch's C++ too. Every new tensor on the CPU then takes some microseconds longer."""

    def empty(usual: Any, keys: Any, *args: Any, pin_memory: Any = None, **options: Any) -> Any:
        made = usual(keys, *args, **options)
        return empty_pinned(made, made.dtype) if pin_memory else made

    for op in (aten.empty.memory_format, aten.empty_strided.default):
        _private.wrap_kernel(op, empty, "CPU")


def register() -> None:
    _private.implement(aten._pin_memory.default, _pin, "CPU")
    _private.implement(aten.is_pinned.default, is_pinned, "CPU")
    # These would ask the device for an allocator in C++.
    for factory in (getattr(torch, name) for name in _FACTORIES.split()):
        _core.divert(factory, "pin_memory", functools.partial(_make_pinned, factory))
