"""What PyTorch would ask of a device's code in C++, where this device has none.

Each addition acts only on what is on the device, and leaves the rest to PyTorch.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._untraced import untraced
from . import _private, vulkan
from ._memory import as_bytes, new_storage
from ._private import NAME
from ._random import Generator
from .vulkan import check_device

_MEMORY = {
    "empty_cache": vulkan.empty_cache,
    "empty_host_cache": lambda: None,
    "max_memory_allocated": vulkan.max_memory_allocated,
    "memory_allocated": vulkan.memory_allocated,
    "memory_reserved": vulkan.memory_reserved,
    "reset_peak_memory_stats": vulkan.reset_peak_memory_stats,
}


def _is_ours(device: Any) -> bool:
    """An index alone means the accelerator."""
    if isinstance(device, str):
        return device.partition(":")[0] == NAME
    return type(device) is int or getattr(device, "type", None) == NAME


@untraced
def _generator(*args: Any, device: Any = None, **_: Any) -> Any:
    device = args[0] if args else device
    if not _is_ours(device):
        return None
    check_device(device)
    return Generator()


@untraced
def _storage_or_ours(kind: type, *args: Any, **options: Any) -> Any:
    if not _is_ours(options.get("device")):
        return _private.storage_base.__new__(kind, *args, **options)
    if args and not isinstance(args[0], int):
        return torch.tensor(list(args[0]), dtype=torch.uint8, device=NAME).untyped_storage()
    return new_storage(args[0] if args else 0)


def _byteswap(storage: Any, width: int) -> None:
    on_host = storage.cpu()
    on_host._byteswap(width)
    as_bytes(storage).copy_(as_bytes(on_host))


def _reading_on_host(write_record: Any) -> Any:
    @untraced
    @functools.wraps(write_record)
    def method(writer: Any, name: str, data: Any, size: int) -> Any:
        on_device = torch.is_storage(data) and data.device.type == NAME
        return write_record(writer, name, data.cpu() if on_device else data, size)

    return method


def _finished(_: Any) -> bool:
    """There is one queue and no way to ask about a part of it, so this waits for all."""
    vulkan.synchronize()
    return True


def _override(kind: type, name: str, ours: Callable[..., Any]) -> None:
    original = getattr(kind, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (ours if self.device.type == NAME else original)(self, *args, **kwargs)

    _core.set_method(kind, name, untraced(method))


def _move(thing: Any, device: Any = None, **options: Any) -> Any:
    check_device(device)
    return thing.to(NAME, **options)


def register() -> None:
    torch.Tensor.vulkan = torch.nn.Module.vulkan = _move
    torch.Tensor.is_vulkan = property(lambda tensor: tensor.device.type == NAME)
    _core.intercept_constructor(torch.Generator, _generator)
    _private.prefer_loops()

    torch.UntypedStorage.__new__ = staticmethod(_storage_or_ours)
    _override(torch.UntypedStorage, "new", lambda _: new_storage(0))
    _override(torch.UntypedStorage, "_byteswap", _byteswap)
    writer = _private.archive_writer
    writer.write_record = _reading_on_host(writer.write_record)

    for kind in (torch.Stream, torch.Event):
        _override(kind, "synchronize", lambda _: vulkan.synchronize())
        _override(kind, "query", _finished)
    torch.accelerator.synchronize = vulkan.synchronize
    torch.accelerator.set_device_index = check_device
    for module in (torch.accelerator, torch.accelerator.memory):
        vars(module).update(_MEMORY)
