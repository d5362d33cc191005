"""Single operators that are large enough to show what the GPU can do at most."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import pumice

from . import timing
from .contest import error_of, synchronised

SIDE = 4096
STREAMED_BYTES = 1 << 30

_STREAMED: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "elementwise": (4096, lambda x: torch.relu(x * 2 + 1)),
    "softmax": (4096, lambda x: x.softmax(-1)),
    "layer norm": (4096, lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:])),
    "transpose": (32768, lambda x: x.T.contiguous()),
}


def _random(*sizes: int, dtype: Any) -> Any:
    return torch.randn(sizes, dtype=dtype, device="cuda" if torch.cuda.is_available() else "cpu")


def _on_cuda(function: Callable[..., Any], *inputs: Any) -> None:
    function(*inputs)
    torch.cuda.synchronize()


def _seconds(function: Callable[..., Any], inputs: list[Any], seconds: float) -> dict[str, float]:
    """Pumice's time, once its result agrees with PyTorch's, and that of CUDA if it is there."""
    examples = tuple(torch.empty((), dtype=x.dtype).expand(x.shape) for x in inputs)
    program = pumice.compile(function, examples)
    calls = {"pumice": synchronised(program, *map(pumice.asarray, inputs))}
    error = error_of(calls["pumice"](), function(*inputs))
    if error > max(2 * torch.finfo(inputs[0].dtype).eps, 1e-5):
        raise pumice.Error(f"the result is off by {error:.1e}")
    if inputs[0].is_cuda:
        calls["cuda"] = partial(_on_cuda, function, *inputs)
    return {name: timing.measure(call, seconds)["median_ms"] / 1e3 for name, call in calls.items()}


def _rates(name: str, amount: float, unit: str, times: dict[str, float]) -> dict[str, float]:
    rates = {contender: amount / time / 1e12 for contender, time in times.items()}
    listed = ", ".join(f"{contender} {rate:.3g}" for contender, rate in rates.items())
    print(f"{name}: {listed} {unit}", flush=True)
    return rates


def matmul(seconds: float) -> dict[str, dict[str, float]]:
    """TFLOP/s by dtype and contender. PyTorch does not use TF32 for this unless it is told to."""
    results = {}
    for name in ("float16", "bfloat16", "float32"):
        operands = [_random(SIDE, SIDE, dtype=getattr(torch, name)) for _ in range(2)]
        times = _seconds(lambda a, b: a @ b, operands, seconds)
        results[name] = _rates(f"matmul in {name}", 2 * SIDE**3, "TFLOP/s", times)
    return results


def streaming(seconds: float) -> dict[str, dict[str, float]]:
    """TB/s, read plus written, by operator and contender. "copy" is the streaming bandwidth."""
    x = _random(STREAMED_BYTES // 2, dtype=torch.float16)
    results = {}
    for name, (width, function) in (_STREAMED | {"copy": (4096, torch.clone)}).items():
        times = _seconds(function, [x.view(-1, width)], seconds)
        results[name] = _rates(name, 2 * STREAMED_BYTES, "TB/s", times)
    return results
