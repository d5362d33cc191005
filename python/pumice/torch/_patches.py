"""What PyTorch would ask of a device's code in C++, where this device has none."""

from typing import Any

import torch

from . import _private, vulkan
from ._memory import new_storage
from ._private import NAME
from .vulkan import check_device

_Generator: Any = torch.Generator
_ACCELERATOR = (
    *("synchronize", "empty_cache", "memory_allocated", "max_memory_allocated"),
    *("memory_reserved", "reset_peak_memory_stats"),
)


class _VulkanGenerator(_Generator):
    """It runs on the CPU, and gives each random operator the key of its numbers."""

    device = property(lambda _: torch.device(NAME))

    def __reduce__(self) -> Any:
        return Generator, (self.device,), super().__reduce__()[2]


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _Generator)


class Generator(_Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return _VulkanGenerator() if torch.device(device).type == NAME else _Generator(device)


def _storage_or_ours(kind: type, *args: Any, device: Any = None, **options: Any) -> Any:
    if device is None or torch.device(device).type != NAME:
        given = options if device is None else options | {"device": device}
        return _private.storage_base.__new__(kind, *args, **given)
    if args and not isinstance(args[0], int):
        return torch.tensor(list(args[0]), dtype=torch.uint8, device=NAME).untyped_storage()
    return new_storage(args[0] if args else 0)


def _move(thing: Any, device: Any = None, **options: Any) -> Any:
    check_device(device)
    return thing.to(NAME, **options)


def register() -> None:
    torch.UntypedStorage.__new__ = staticmethod(_storage_or_ours)
    torch.UntypedStorage.new = lambda storage: torch.UntypedStorage(device=storage.device)
    torch.Tensor.vulkan = torch.nn.Module.vulkan = _move
    torch.Tensor.is_vulkan = property(lambda tensor: tensor.device.type == NAME)
    torch.Generator = Generator
    for name in _ACCELERATOR:
        setattr(torch.accelerator, name, getattr(vulkan, name))
    # That path of nn.Transformer needs nested tensors.
    torch.backends.mha.set_fastpath_enabled(False)
