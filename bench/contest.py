"""Times models on Pumice beside the peers that are present, in float16, with random weights.

A time is the median wall time of one call from Python, including the wait for its result.
"pumice" keeps its input and output on the device, as the CUDA peers do. "pumice-host" takes and
returns NumPy arrays, as ncnn does. Pumice is timed only if its distance from PyTorch's float32
result on the CPU is at most twice that of PyTorch's own float16.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import pumice

from . import timing
from .models import MODELS, Workload
from .peers import PEERS, AbsentError, Call, in_half


def error_of(output: Any, expected: Any) -> float:
    """The largest difference, over the largest expected value."""
    actual = torch.as_tensor(output.numpy() if isinstance(output, pumice.Tensor) else output)
    actual = actual.to(expected.device)
    if actual.shape != expected.shape:
        raise ValueError(f"the output has the shape {actual.shape}, not {expected.shape}")
    if not actual.isfinite().all():
        raise ValueError("the output is not finite")
    return float((actual.float() - expected).abs().max() / expected.abs().max())


def synchronised(program: pumice.Program, *inputs: pumice.Tensor) -> Call:
    def call() -> Any:
        output = program(*inputs)
        pumice.synchronize()
        return output

    return call


def _our_calls(workload: Workload, tune: bool) -> Iterator[tuple[str, Call]]:
    on_host = workload.input.numpy()
    on_device = pumice.asarray(on_host)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pt2")
        pumice.export(workload.model, (workload.input,), path)
        program = pumice.load(path, precision="fp16")
        yield "pumice", synchronised(program, on_device)
        yield "pumice-host", lambda: program(on_host)
        if tune:
            tuned = pumice.load(path, precision="fp16", tune=True)
            yield "pumice-tuned", synchronised(tuned, on_device)


class _Contest:
    """All contenders on one model."""

    def __init__(self, workload: Workload, seconds: float) -> None:
        self._workload = workload
        self._seconds = seconds
        self._expected = workload.model(workload.input)
        model, x = in_half(workload, "cuda" if torch.cuda.is_available() else "cpu")
        self._half_error = error_of(model(x), self._expected)
        self.results: dict[str, Any] = {
            "torch_float16_error": self._half_error,
            "times": {},
            "left_out": {},
        }
        print(f"  {'torch float16':16} {'':12}  error {self._half_error:.1e}")

    def _time(self, name: str, call: Call, error: float) -> None:
        figures = self.results["times"][name] = timing.measure(call, self._seconds)
        figures["error"] = error
        clock = f"  at {figures['sm_clock_mhz']} MHz" if figures["sm_clock_mhz"] else ""
        print(f"  {name:16} {figures['median_ms']:9.3f} ms  error {error:.1e}{clock}", flush=True)

    def _leave_out(self, name: str, reason: str) -> None:
        self.results["left_out"][name] = reason
        print(f"  {name:16} left out: {reason}", flush=True)

    def run_pumice(self, tune: bool) -> None:
        try:
            for name, call in _our_calls(self._workload, tune):
                error = error_of(call(), self._expected)
                if error > 2 * self._half_error:
                    raise ValueError(f"the error of {error:.1e} is over twice PyTorch's own")
                self._time(name, call, error)
        except (pumice.Error, ValueError) as failure:
            self._leave_out("pumice", str(failure))

    def run_peer(self, name: str) -> None:
        try:
            call = PEERS[name](self._workload)
            self._time(name, call, error_of(call(), self._expected))
        except AbsentError as reason:
            self._leave_out(name, str(reason))
        except Exception as failure:  # Whatever a peer does, the other figures are still wanted.
            self._leave_out(name, f"it failed with {failure!r}")


def run(name: str, peers: Sequence[str], seconds: float, tune: bool) -> dict[str, Any]:
    print(name, flush=True)
    torch.manual_seed(0)
    contest = _Contest(MODELS[name](), seconds)
    contest.run_pumice(tune)
    for peer in peers:
        contest.run_peer(peer)
    return contest.results
