"""Ordinary scripts on "vulkan" beside CUDA eager: their time, their memory and their first step.

Each script has a process for each device. A step ends when a few elements of its result are on the
host. All build their models side by side, and then take turns.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from . import timing, turns
from .script_steps import SCRIPTS, Step

_WARM_UPS = {"embed_new_lengths": 30}
_USUAL_WARM_UPS = 4
_LEAST_STEPS = 5


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    step().reshape(-1)[:4].cpu()
    return time.perf_counter() - start


def _prepare(name: str, device: str, seconds: float) -> Callable[[], dict[str, Any]]:
    cache = tempfile.TemporaryDirectory()
    # The second is NVIDIA's own cache of shaders.
    os.environ.update(PUMICE_CACHE_DIR=cache.name, __GL_SHADER_DISK_CACHE_PATH=cache.name)
    if device == "vulkan":
        import pumice.torch  # noqa: F401
    torch.backends.cudnn.allow_tf32 = True  # As in any script.
    backend = getattr(torch, device)
    try:
        steps = [SCRIPTS[name](device)]
    except ImportError as error:
        return partial(dict, left_out=str(error))
    backend.synchronize()

    def measure() -> dict[str, Any]:
        step = steps.pop()
        with cache:
            first = _seconds(step)
            for _ in range(_WARM_UPS.get(name, _USUAL_WARM_UPS) - 1):
                value = step().reshape(-1)[0].item()
            backend.reset_peak_memory_stats()
            times = [_seconds(step) for _ in range(_LEAST_STEPS)]
            peak = backend.max_memory_allocated()
            while sum(times) < seconds:
                times.append(_seconds(step))
        return {
            "first_s": first,
            "median_ms": statistics.median(times) * 1000,
            "peak_bytes": peak,
            "value_after_warm_up": value,
            "sm_clock_mhz": timing.sm_clock_mhz(),
        }

    return measure


def _describe(ours: dict[str, Any], cuda: dict[str, Any] | None) -> str:
    if "left_out" in ours:
        return f"left out: {ours['left_out']}"
    line = f"{ours['median_ms']:8.1f} ms, {ours['peak_bytes'] / 2**20:5.0f} MiB"
    line += f", first step {ours['first_s']:4.1f} s"
    if cuda is None:
        return line
    speed, memory = (ours[key] / cuda[key] for key in ("median_ms", "peak_bytes"))
    return f"{line}; CUDA {cuda['median_ms']:6.1f} ms; time {speed:.2f}, memory {memory:.2f}"


def run(names: Sequence[str], seconds: float, jobs: int) -> dict[str, Any]:
    devices = ["vulkan", *["cuda"] * torch.cuda.is_available()]
    pairs = [(name, device) for name in names for device in devices]
    results = turns.run([partial(_prepare, *pair, seconds) for pair in pairs], jobs, apart=True)
    report: dict[str, Any] = {name: {} for name in names}
    for (name, device), figures in zip(pairs, results, strict=True):
        report[name][device] = figures
    for name, found in report.items():
        print(f"{name:26} {_describe(found['vulkan'], found.get('cuda'))}", flush=True)
    return report
