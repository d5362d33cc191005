"""vulkan:0, vulkan:1 and so on, and which of them is the current one."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import _core
from .._untraced import constant, untraced
from . import _private
from ._private import NAME


@functools.cache
def _count() -> int:
    try:
        return len(_core.torch_devices())
    except _core.Error:
        return 0


@constant
def device_count() -> int:
    return _count()


@constant
def current_device() -> int:
    return _core.current_index()


@constant
def index_of(device: Any) -> int:
    """Of a device as the functions of `torch.cuda` take it. It must exist."""
    if device is not None and not isinstance(device, int):
        named = torch.device(device)
        if named.type != NAME:
            raise ValueError(f"Expected a {NAME} device, but got: {device}")
        device = named.index
    if device is None or device < 0:
        return _core.current_index()
    if device > 0:
        if device >= _count():
            raise _core.Error(f"there is no {NAME}:{device}; the count of devices is {_count()}")
        _prepare_for_several()
    return int(device)


@untraced
def set_device(device: Any) -> None:
    _core.set_current_index(index_of(device))


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    before = current_device()
    if index_of(device) == before:
        yield
        return
    set_device(device)
    try:
        yield
    finally:
        set_device(before)


def device_of(tensor: Any) -> contextlib.AbstractContextManager[None]:
    return device(tensor.device if tensor.device.type == NAME else None)


def _with_index(value: Any) -> Any:
    is_bare = isinstance(value, (str, torch.device)) and str(value) == NAME
    return torch.device(NAME, _core.current_index()) if is_bare else value


def _naming_current(function: Callable[..., Any], position: int | None) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _with_index(kwargs["device"])
        elif position is not None and len(args) > position:
            args = (*args[:position], _with_index(args[position]), *args[position + 1 :])
        return function(*args, **kwargs)

    return call


@functools.cache
def _prepare_for_several() -> None:
    """To PyTorch's C++, a device that is written in Python has the one index 0."""
    _private.run_backward_on_callers_thread()
    torch.Tensor.to = _naming_current(torch.Tensor.to, 1)
    for name in ("tensor", "as_tensor", "asarray"):
        setattr(torch, name, _naming_current(getattr(torch, name), None))


@dataclass(frozen=True)
class Properties:
    """`pumice.DeviceInfo`, with `torch.cuda`'s names beside its own."""

    index: int
    name: str
    kind: str
    memory_bytes: int
    driver: str
    kernel_path: str
    features: list[str]

    @property
    def total_memory(self) -> int:
        return self.memory_bytes

    @property
    def is_integrated(self) -> bool:
        return self.kind == "integrated"


@untraced
def get_device_properties(device: Any = None) -> Properties:
    info = _core.torch_device_info(index_of(device))
    return Properties(*(getattr(info, name) for name in Properties.__dataclass_fields__))


@constant
def get_device_name(device: Any = None) -> str:
    return _core.torch_devices()[index_of(device)].name


@constant
def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Every GPU computes with bfloat16, but only some have cooperative matrices for it."""
    return including_emulation or "bfloat16 matrices" in get_device_properties().features


@untraced
def synchronize(device: Any = None) -> None:
    """Waits for all queued work, and raises if some of it has failed."""
    if (index := index_of(device)) in _core.open_torch_devices():
        _core.wait_for_device(index)
