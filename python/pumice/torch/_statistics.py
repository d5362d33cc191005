"""How much of a GPU's memory is in use, under the names of `torch.cuda`."""

import collections
from typing import Any

from .. import _core
from .._untraced import untraced
from ._devices import get_device_properties, index_of, synchronize

_shares: dict[int, float] = {}


def _bytes(device: Any, resets_peaks: bool = False) -> dict[str, int]:
    """Asking does not open a device."""
    if (index := index_of(device)) in _core.open_torch_devices():
        return _core.torch_memory(index, resets_peaks)
    return collections.defaultdict(int)


@untraced
def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors take."""
    return _bytes(device)["allocated"]


@untraced
def max_memory_allocated(device: Any = None) -> int:
    return _bytes(device)["allocated_peak"]


@untraced
def memory_reserved(device: Any = None) -> int:
    """The bytes that Pumice holds on the GPU: for tensors, the cache and programs."""
    return _bytes(device)["reserved"]


@untraced
def max_memory_reserved(device: Any = None) -> int:
    return _bytes(device)["reserved_peak"]


@untraced
def reset_peak_memory_stats(device: Any = None) -> None:
    _bytes(device, resets_peaks=True)


@untraced
def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free bytes, and all."""
    total = get_device_properties(device).total_memory
    return _bytes(device)["free"], total


@untraced
def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    now = _bytes(device)
    sources = {"active": "allocated", "allocated": "allocated", "reserved": "reserved"}
    return {
        f"{name}_bytes": {"all": {"current": now[source], "peak": now[f"{source}_peak"]}}
        for name, source in sources.items()
    }


@untraced
def memory_stats(device: Any = None) -> dict[str, int]:
    nested = memory_stats_as_nested_dict(device)
    return collections.OrderedDict(
        (f"{name}.all.{moment}", value)
        for name, pools in nested.items()
        for moment, value in pools["all"].items()
    )


@untraced
def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    free, total = mem_get_info(device)
    rows = {
        "Allocated memory": (memory_allocated(device), max_memory_allocated(device)),
        "GPU reserved memory": (memory_reserved(device), max_memory_reserved(device)),
        "Free memory": (free,),
        "Total memory": (total,),
    }
    lines = [
        f"vulkan:{index_of(device)}, {get_device_properties(device).name}",
        f"{'':20}{'Current':>16}{'Peak':>16}",
    ]
    lines += [
        f"{name:20}" + "".join(f"{n / 2**20:12,.1f} MiB" for n in row) for name, row in rows.items()
    ]
    return "\n".join(lines)


@untraced
def empty_cache() -> None:
    for index in _core.open_torch_devices():
        synchronize(index)
        _core.trim(index)


@untraced
def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _core.limit_memory(index_of(device), fraction)
    _shares[index_of(device)] = fraction


@untraced
def get_per_process_memory_fraction(device: Any = None) -> float:
    return _shares.get(index_of(device), 1.0)
