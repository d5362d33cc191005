"""The host's time for one operator on "vulkan", or on CUDA for comparison.

A figure is the median time for each of a chain of 1,000, without the wait.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from . import timing


def operators(device: str, wait: Callable[[], None]) -> None:
    x, y = torch.randn(2, 64, 64).to(device).unbind()
    calls: dict[str, Callable[[], Any]] = {
        "x.relu()": x.relu,
        "x + y": lambda: x + y,
        "x.add_(y)": lambda: x.add_(y),
        "x * 1.1": lambda: x * 1.1,
        "x @ y": lambda: x @ y,
        "x.softmax(1)": lambda: x.softmax(1),
        "x.half()": x.half,
        "x.clone()": x.clone,
        "x.view(-1)": lambda: x.view(-1),
        "x.t()": x.t,
    }
    for name, call in calls.items():
        times = []
        for _ in range(9):
            start = time.perf_counter()
            for _ in range(1000):
                call()
            times.append((time.perf_counter() - start) * 1000)
            wait()
        print(f"{name:28} {statistics.median(times):8.2f} us", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.device", description=__doc__)
    parser.add_argument("device", choices=["vulkan", "cuda"])
    device = parser.parse_args().device
    timing.hold_full_clock()
    if device == "vulkan":
        import pumice.torch  # noqa: F401
    operators(device, getattr(torch, device).synchronize)


if __name__ == "__main__":
    main()
