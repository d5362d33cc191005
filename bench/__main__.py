"""Times Pumice beside the peers that are present, in float16, with random weights.

A time is the median wall time of one call from Python, including the wait for its result.
"pumice" keeps its input and output on the device, as the CUDA peers do. "pumice-host" takes and
returns NumPy arrays, as ncnn does. Pumice is timed only if its distance from PyTorch's float32
result on the CPU is at most twice that of PyTorch's own float16.
"""

import argparse
import importlib.metadata
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import pumice

from . import timing
from .models import MODELS, Workload
from .peers import PEERS, AbsentError, Call, in_half


def _error(output: Any, expected: Any) -> float:
    """The largest difference, over the largest expected value."""
    actual = torch.as_tensor(output.numpy() if isinstance(output, pumice.Tensor) else output)
    if actual.shape != expected.shape:
        raise ValueError(f"the output has the shape {actual.shape}, not {expected.shape}")
    if not actual.isfinite().all():
        raise ValueError("the output is not finite")
    return float((actual.cpu().float() - expected).abs().max() / expected.abs().max())


def _our_calls(program: pumice.Program, workload: Workload) -> Iterator[tuple[str, Call]]:
    on_host = workload.input.numpy()
    on_device = pumice.asarray(on_host)

    def resident() -> Any:
        output = program(on_device)
        pumice.synchronize()
        return output

    yield "pumice", resident
    yield "pumice-host", lambda: program(on_host)


class _Contest:
    """All contenders on one model."""

    def __init__(self, workload: Workload, seconds: float) -> None:
        self._workload = workload
        self._seconds = seconds
        self._expected = workload.model(workload.input)
        model, x = in_half(workload, "cuda" if torch.cuda.is_available() else "cpu")
        self._half_error = _error(model(x), self._expected)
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

    def run_pumice(self) -> None:
        workload = self._workload
        try:
            program = pumice.compile(workload.model, (workload.input,), precision="fp16")
            self.results["dispatches"] = program.stats.dispatches
            for name, call in _our_calls(program, workload):
                error = _error(call(), self._expected)
                if error > 2 * self._half_error:
                    raise ValueError(f"the error of {error:.1e} is over twice PyTorch's own")
                self._time(name, call, error)
        except (pumice.Error, ValueError) as failure:
            self._leave_out("pumice", str(failure))

    def run_peer(self, name: str) -> None:
        try:
            call = PEERS[name](self._workload)
            self._time(name, call, _error(call(), self._expected))
        except AbsentError as reason:
            self._leave_out(name, str(reason))
        except Exception as failure:  # Whatever a peer does, the other figures are still wanted.
            self._leave_out(name, f"it failed with {failure!r}")


def _versions() -> dict[str, str]:
    versions = {"pumice": pumice.__version__, "torch": torch.__version__}
    return versions | {d.name: d.version for d in importlib.metadata.distributions(name="ncnn")}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:4])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument(
        "--output", type=Path, default=Path("dist"), help="a folder for bench.json and bench.png"
    )
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    timing.hold_full_clock()
    device = pumice.asarray(0).device
    print(f"{device.name}, {device.driver}, {device.kernel_path} kernels")
    report: dict[str, Any] = {
        "device": device.name,
        "driver": device.driver,
        "kernel_path": device.kernel_path,
        "versions": _versions(),
        "models": {},
    }
    for name in arguments.models:
        print(name, flush=True)
        torch.manual_seed(0)
        contest = _Contest(MODELS[name](), arguments.seconds)
        contest.run_pumice()
        for peer in arguments.peers:
            contest.run_peer(peer)
        report["models"][name] = contest.results
        (arguments.output / "bench.json").write_text(json.dumps(report, indent=2) + "\n")
    try:
        from .chart import draw
    except ImportError as error:
        print(f"There is no chart: {error}", file=sys.stderr)
    else:
        draw(report, arguments.output / "bench.png")
    return int(any("pumice" in entry["left_out"] for entry in report["models"].values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except pumice.Error as error:
        sys.exit(f"bench: {error}")
