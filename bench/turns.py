"""Many measurements in little time: all are prepared side by side, and then timed one at a time."""

import gc
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
Measurement = Callable[[], Callable[[], Result]]
"""It builds and compiles, and returns what times the outcome. It must pickle."""

_GPU_BYTES_FOR_EACH = 4 << 30


def default_jobs() -> int:
    """Without CUDA there is no telling how much memory the GPU has."""
    if not torch.cuda.is_available():
        return 1
    room: int = torch.cuda.mem_get_info()[0] // _GPU_BYTES_FOR_EACH
    return max(min(2 * (os.cpu_count() or 1), room), 1)


def _set_up() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)


def _take_part(measurement: Measurement[Result], all_ready: Any, turn: Any) -> Result:
    _set_up()
    torch.set_num_threads(2)
    try:
        time = measurement()
    finally:
        all_ready.wait()
    with turn:
        result = time()
        del time  # Freeing its memory later would disturb the next.
        gc.collect()
        for backend in (torch.cuda, getattr(torch, "vulkan", torch.cuda)):
            backend.empty_cache()
    return result


def run(
    measurements: Sequence[Measurement[Result]], jobs: int, apart: bool = False
) -> list[Result]:
    """With `apart`, each has a process of its own even if there is one job."""
    if jobs == 1 and not apart:
        _set_up()
        return [measurement()() for measurement in measurements]
    results: list[Result] = []
    context = multiprocessing.get_context("spawn")
    for first in range(0, len(measurements), jobs):
        wave = measurements[first : first + jobs]
        with context.Manager() as manager, ProcessPoolExecutor(len(wave), context) as pool:
            all_ready, turn = manager.Barrier(len(wave)), manager.Lock()
            futures = [pool.submit(_take_part, one, all_ready, turn) for one in wave]
            results += [future.result() for future in futures]
    return results
