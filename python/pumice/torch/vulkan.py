"""`torch.vulkan`, which follows `torch.cuda`."""

import functools
import types
from collections.abc import Iterable
from typing import Any

import torch

from .. import _core
from .._untraced import constant, untraced
from ._devices import (
    current_device,
    device,
    device_count,
    device_of,
    get_device_name,
    get_device_properties,
    index_of,
    is_bf16_supported,
    set_device,
    synchronize,
)
from ._private import NAME
from ._random import generator_of, seed_devices
from ._statistics import (
    empty_cache,
    get_per_process_memory_fraction,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from ._streams import Event, Stream, current_stream, default_stream, set_stream, stream

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "amp",
    "can_device_access_peer",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "device_of",
    "empty_cache",
    "get_device_name",
    "get_device_properties",
    "get_per_process_memory_fraction",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "is_tf32_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

StreamContext = stream
reset_max_memory_allocated = reset_peak_memory_stats
amp = types.SimpleNamespace(
    autocast=lambda enabled=True, dtype=None, cache_enabled=None: torch.autocast(
        NAME, dtype, enabled, cache_enabled
    ),
    GradScaler=functools.partial(torch.amp.GradScaler, NAME),
    custom_fwd=functools.partial(torch.amp.custom_fwd, device_type=NAME),
    custom_bwd=functools.partial(torch.amp.custom_bwd, device_type=NAME),
)

# Checkpointing restores the generator of a device only if it finds this.
_initialized = True
_is_in_bad_fork = _core.is_in_bad_fork


def __getattr__(name: str) -> Any:
    """Counting the devices loads the drivers, which importing this must not."""
    if name == "default_generators":
        return tuple(map(generator_of, range(device_count())))
    raise AttributeError(f"module 'torch.{NAME}' has no attribute {name!r}")


@constant
def is_available() -> bool:
    return device_count() > 0


@untraced
def init() -> None:
    get_device_properties()


@constant
def is_initialized() -> bool:
    return True


@constant
def is_tf32_supported() -> bool:
    return False


@constant
def is_current_stream_capturing() -> bool:
    return False


@constant
def can_device_access_peer(device: Any, peer_device: Any) -> bool:
    """Copies between devices pass through the host."""
    return False


def ipc_collect() -> None:
    """Processes share no tensors, so there is nothing to collect."""


def reset_accumulated_memory_stats(device: Any = None) -> None:
    """None of the statistics accumulates."""


@constant
def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]


@untraced
def manual_seed(seed: int) -> None:
    generator_of(current_device()).manual_seed(seed)


manual_seed_all = seed_devices


@untraced
def seed() -> None:
    generator_of(current_device()).seed()


@untraced
def seed_all() -> None:
    seed_devices(generator_of(0).seed())


@untraced
def initial_seed() -> int:
    return int(generator_of(current_device()).initial_seed())


@untraced
def get_rng_state(device: Any = None) -> Any:
    return generator_of(index_of(device)).get_state()


@untraced
def set_rng_state(new_state: Any, device: Any = None) -> None:
    generator_of(index_of(device)).set_state(new_state.cpu())


@untraced
def get_rng_state_all() -> list[Any]:
    return [generator_of(index).get_state() for index in range(device_count())]


@untraced
def set_rng_state_all(new_states: Iterable[Any]) -> None:
    for index, state in enumerate(new_states):
        generator_of(index).set_state(state.cpu())
