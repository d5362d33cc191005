"""Times the PyTorch device "vulkan", or CUDA for comparison, each in a process of its own.

A figure is the median wall time of a call and the wait for it. An operator's is the host's time for
each of a chain of 1,000, without the wait.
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


def _report(name: str, call: Callable[[], Any], wait: Callable[[], None]) -> None:
    def whole() -> None:
        call()
        wait()

    whole()
    figures = timing.measure(whole, 1.0)
    print(f"{name:28} {figures['median_ms']:8.2f} ms at {figures['sm_clock_mhz']} MHz", flush=True)


def inference(device: str, wait: Callable[[], None]) -> None:
    import torchvision

    for dtype in (torch.float32, torch.float16):
        model = torchvision.models.resnet50().eval().to(device, dtype)
        x = torch.randn(1, 3, 224, 224).to(device, dtype)
        with torch.no_grad():
            _report(f"resnet50 {dtype}", lambda: model(x), wait)  # noqa: B023


def training_step(model: Any, loss_of: Callable[[], Any], device: str) -> Callable[[], None]:
    """With autocast to float16, and SGD with momentum on float32 weights."""
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
    loss_of = torch.compile(loss_of, backend="pumice") if device == "vulkan" else loss_of

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = loss_of()
        loss.backward()
        optimizer.step()

    return step


def resnet18(device: str, wait: Callable[[], None]) -> None:
    import torchvision

    model = torchvision.models.resnet18().to(device)
    x, labels = torch.randn(32, 3, 224, 224).to(device), torch.randint(1000, (32,)).to(device)
    step = training_step(model, lambda: torch.nn.functional.cross_entropy(model(x), labels), device)
    _report("resnet18 step", step, wait)


def gpt2(device: str, wait: Callable[[], None]) -> None:
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).to(device)
    ids = torch.randint(50257, (4, 256)).to(device)

    def loss_of() -> Any:
        logits = model(ids).logits[:, :-1]
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())

    _report("gpt2 step", training_step(model, loss_of, device), wait)


def main() -> None:
    works = {work.__name__: work for work in (operators, inference, resnet18, gpt2)}
    parser = argparse.ArgumentParser(prog="python -m bench.device", description=__doc__)
    parser.add_argument("device", choices=["vulkan", "cuda"])
    parser.add_argument("--works", nargs="+", choices=works, default=list(works))
    arguments = parser.parse_args()
    timing.hold_full_clock()
    if arguments.device == "vulkan":
        import pumice.torch  # noqa: F401
    torch.backends.cudnn.benchmark = True
    for name in arguments.works:
        works[name](arguments.device, getattr(torch, arguments.device).synchronize)


if __name__ == "__main__":
    main()
