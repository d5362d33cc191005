"""Timing calls, with the GPU's clock beside each figure."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

# An idle GPU takes about this long under load to reach its full clock.
_WARM_UP_SECONDS = 0.3


def hold_full_clock() -> None:
    """An NVIDIA card may idle under a light Vulkan load, but not while a CUDA context is open."""
    if torch.cuda.is_available():
        torch.zeros(1, device="cuda")
        torch.cuda.synchronize()


def _ask_nvidia(question: Callable[[Any, Any], int]) -> int | None:
    """Asks the first NVIDIA card, if there is one and nvidia-ml-py is installed."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        return int(question(pynvml, pynvml.nvmlDeviceGetHandleByIndex(0)))
    except pynvml.NVMLError:
        return None


def sm_clock_mhz() -> int | None:
    return _ask_nvidia(lambda nvml, card: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM))


def used_bytes() -> int | None:
    """The card's memory that all processes hold, as the driver counts it."""
    torch.cuda.empty_cache()
    return _ask_nvidia(lambda nvml, card: nvml.nvmlDeviceGetMemoryInfo(card).used)


def _milliseconds(call: Callable[[], Any], seconds: float, least_calls: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least_calls or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1000)
    return times


def measure(call: Callable[[], Any], seconds: float) -> dict[str, Any]:
    _milliseconds(call, min(seconds, _WARM_UP_SECONDS), least_calls=1)
    times = _milliseconds(call, seconds, least_calls=3)
    return {
        "sm_clock_mhz": sm_clock_mhz(),
        "median_ms": statistics.median(times),
        "min_ms": min(times),
        "calls": len(times),
    }
