"""`torch.vulkan`, which follows `torch.cuda`. There is one device, and PUMICE_DEVICE chooses it."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .. import _core
from .._untraced import constant, untraced
from ._random import default_generator

default_generators = (default_generator,)

# Checkpointing restores the generator of a device only if it finds this.
_initialized = True


@constant
def check_device(device: Any) -> None:
    index = device if isinstance(device, int) or device is None else torch.device(device).index
    if index not in (None, -1, 0):
        raise _core.Error(f"there is no vulkan:{index}; set PUMICE_DEVICE to choose the one device")


@functools.cache
def _count() -> int:
    try:
        return min(len(_core.devices()), 1)
    except _core.Error:
        return 0


@constant
def device_count() -> int:
    return _count()


@constant
def is_available() -> bool:
    return device_count() > 0


@constant
def is_initialized() -> bool:
    return True


@constant
def current_device() -> int:
    return 0


set_device = check_device


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    check_device(device)
    yield


@untraced
def get_device_properties(device: Any = None) -> _core.DeviceInfo:
    check_device(device)
    return _core.torch_device_info()


@constant
def get_device_name(device: Any = None) -> str:
    return get_device_properties(device).name


@untraced
def synchronize(device: Any = None) -> None:
    """Waits for all queued work, and raises if some of it has failed."""
    check_device(device)
    _core.synchronize()


def current_stream(device: Any = None) -> Any:
    """There is one stream."""
    check_device(device)
    return torch.accelerator.current_stream()


default_stream = current_stream


@untraced
def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors take."""
    return _core.torch_memory(False)[0]


@untraced
def max_memory_allocated(device: Any = None) -> int:
    return _core.torch_memory(False)[1]


@untraced
def reset_peak_memory_stats(device: Any = None) -> None:
    _core.torch_memory(True)


@untraced
def memory_reserved(device: Any = None) -> int:
    """The bytes taken from the driver: for tensors, the cache, compiled graphs and staging."""
    return _core.torch_memory(False)[2]


@untraced
def empty_cache() -> None:
    _core.trim()


@untraced
def manual_seed(seed: int) -> None:
    default_generator.manual_seed(seed)


manual_seed_all = manual_seed


@untraced
def seed() -> None:
    default_generator.seed()


seed_all = seed


@untraced
def initial_seed() -> int:
    return int(default_generator.initial_seed())


@untraced
def get_rng_state(device: Any = None) -> Any:
    return default_generator.get_state()


@untraced
def set_rng_state(new_state: Any, device: Any = None) -> None:
    default_generator.set_state(new_state.cpu())


@untraced
def get_rng_state_all() -> list[Any]:
    return [get_rng_state()]


@untraced
def set_rng_state_all(new_states: Iterable[Any]) -> None:
    for index, state in enumerate(new_states):
        check_device(index)
        set_rng_state(state)


@constant
def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]


@constant
def is_bf16_supported() -> bool:
    return True


_is_in_bad_fork = _core.is_in_bad_fork
