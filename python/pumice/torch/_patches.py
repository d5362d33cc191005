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
from ._devices import index_of
from ._memory import as_bytes, new_storage
from ._private import NAME
from ._random import Generator

_MEMORY = {
    name: getattr(vulkan, name)
    for name in (
        *("empty_cache", "memory_allocated", "memory_reserved", "memory_stats"),
        *("max_memory_allocated", "max_memory_reserved"),
        *("reset_accumulated_memory_stats", "reset_peak_memory_stats"),
    )
} | {"empty_host_cache": lambda: None, "get_memory_info": vulkan.mem_get_info}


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
    index_of(device)
    return Generator()


@untraced
def _event(device: Any = None, **options: Any) -> Any:
    return vulkan.Event(**options) if device is None or _is_ours(device) else None


@untraced
def _stream(*args: Any, **options: Any) -> Any:
    device = args[0] if args else options.get("device")
    if "stream_id" in options or len(args) > 2 or not (device is None or _is_ours(device)):
        return None
    return vulkan.Stream(*args, **options)


@untraced
def _storage_or_ours(kind: type, *args: Any, **options: Any) -> Any:
    if not _is_ours(options.get("device")):
        return _private.storage_base.__new__(kind, *args, **options)
    if args and not isinstance(args[0], int):
        return torch.tensor(
            list(args[0]), dtype=torch.uint8, device=options["device"]
        ).untyped_storage()
    return new_storage(args[0] if args else 0, options["device"])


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


def _override(kind: type, name: str, ours: Callable[..., Any]) -> None:
    original = getattr(kind, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (ours if self.device.type == NAME else original)(self, *args, **kwargs)

    _core.set_method(kind, name, untraced(method))


def _move(thing: Any, device: Any = None, **options: Any) -> Any:
    return thing.to(torch.device(NAME, index_of(device)), **options)


def _is_on_device(graph: Any, inputs: Any) -> bool:
    traced = [node.meta.get("example_value") for node in graph.graph.nodes]
    values = _private.tree_leaves([inputs, traced])
    return any(torch.is_tensor(x) and x.device.type == NAME for x in values)


def _compile(graph: Any, inputs: Any) -> Any:
    from .._dynamo import backend  # It takes a second to import Dynamo.

    return backend(graph, inputs)


def register() -> None:
    torch.Tensor.vulkan = torch.nn.Module.vulkan = _move
    torch.Tensor.is_vulkan = property(lambda tensor: tensor.device.type == NAME)
    _core.intercept_constructor(torch.Generator, _generator)
    _private.prefer_loops()

    torch.UntypedStorage.__new__ = staticmethod(_storage_or_ours)
    _override(torch.UntypedStorage, "new", lambda storage: new_storage(0, storage.device))
    _override(torch.UntypedStorage, "_byteswap", _byteswap)
    writer = _private.archive_writer
    writer.write_record = _reading_on_host(writer.write_record)

    _private.replace_default_compiler(_is_on_device, _compile)

    _core.intercept_constructor(torch.Event, _event)
    _core.intercept_constructor(torch.Stream, _stream)
    _private.choose_device_by(vulkan.current_device, vulkan.set_device)
    vars(torch.accelerator).update(
        synchronize=vulkan.synchronize,
        set_device_index=vulkan.set_device,
        current_stream=vulkan.current_stream,
        set_stream=vulkan.set_stream,
    )
    for module in (torch.accelerator, torch.accelerator.memory):
        vars(module).update(_MEMORY)
