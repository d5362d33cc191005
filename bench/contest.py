"""Times models on Pumice beside the peers that are present, with random weights.

A time is the median wall time of one call from Python, including the wait for its result.
"pumice" keeps its inputs and output on the device, as the CUDA peers do. "pumice-host" takes and
returns tensors on the host, as ncnn does. Pumice is timed only if its distance from PyTorch's
result in a wider type is at most twice that of PyTorch's own in the model's dtype.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

import pumice

from . import timing
from .models import MODELS, Workload
from .peers import PEERS, AbsentError, Call

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def error_of(output: Any, expected: Any) -> float:
    """The largest difference, over the largest expected value."""
    actual = torch.as_tensor(output.numpy() if isinstance(output, pumice.Tensor) else output)
    actual = actual.to(expected.device)
    if actual.shape != expected.shape:
        raise ValueError(f"the output has the shape {actual.shape}, not {expected.shape}")
    if not actual.isfinite().all():
        raise ValueError("the output is not finite")
    return float((actual.double() - expected).abs().max() / expected.abs().max())


def synchronised(program: pumice.Program, *inputs: pumice.Tensor) -> Call:
    def call() -> Any:
        output = program(*inputs)
        pumice.synchronize()
        return output

    return call


def _our_calls(workload: Workload, tune: bool) -> Iterator[tuple[str, Call]]:
    model, on_host = workload.converted(
        torch.float32 if workload.narrowed else workload.dtype, "cpu"
    )
    on_device = [pumice.asarray(x) for x in on_host]
    precision = "fp16" if workload.narrowed else "native"
    program = pumice.compile(model, on_host, precision=precision)
    yield "pumice", synchronised(program, *on_device)
    yield "pumice-host", lambda: program(*on_host)
    if tune:
        tuned = pumice.compile(model, on_host, precision=precision, tune=True)
        yield "pumice-tuned", synchronised(tuned, *on_device)


class Contest:
    """All contenders on one model. Calling it times them."""

    def __init__(self, name: str, peers: Sequence[str], seconds: float, tune: bool) -> None:
        self._name, self._seconds = name, seconds
        self._calls: dict[str, tuple[Call, float]] = {}
        self._left_out: dict[str, str] = {}
        torch.manual_seed(0)
        with torch.device(TORCH_DEVICE):
            workload = MODELS[name]()

        def run_in(dtype: Any) -> Any:
            model, inputs = workload.converted(dtype, TORCH_DEVICE)
            return model(*inputs)

        self._expected = run_in(torch.float64 if workload.dtype == torch.float32 else torch.float32)
        self._own_error = error_of(run_in(workload.dtype), self._expected)
        self._enter_pumice(workload, tune)
        for peer in peers:
            self._enter_peer(workload, peer)
        torch.cuda.empty_cache()

    def _enter_pumice(self, workload: Workload, tune: bool) -> None:
        try:
            for name, call in _our_calls(workload, tune):
                error = error_of(call(), self._expected)
                if error > 2 * self._own_error:
                    raise ValueError(f"the error of {error:.1e} is over twice PyTorch's own")
                self._calls[name] = call, error
        except (pumice.Error, ValueError) as failure:
            self._left_out["pumice"] = str(failure)

    def _enter_peer(self, workload: Workload, name: str) -> None:
        try:
            call = PEERS[name](workload)
            self._calls[name] = call, error_of(call(), self._expected)
        except AbsentError as reason:
            self._left_out[name] = str(reason)
        except Exception as failure:  # Whatever a peer does, the other figures are still wanted.
            self._left_out[name] = f"it failed with {failure!r}"

    def __call__(self) -> dict[str, Any]:
        print(f"{self._name}\n  {'torch':16} {'':12}  error {self._own_error:.1e}")
        times = {}
        for name, (call, error) in self._calls.items():
            figures = times[name] = timing.measure(call, self._seconds) | {"error": error}
            clock = f"  at {figures['sm_clock_mhz']} MHz" if figures["sm_clock_mhz"] else ""
            print(f"  {name:16} {figures['median_ms']:9.3f} ms  error {error:.1e}{clock}")
        for name, reason in self._left_out.items():
            print(f"  {name:16} left out: {reason}")
        print(end="", flush=True)
        return {"torch_error": self._own_error, "times": times, "left_out": self._left_out}
