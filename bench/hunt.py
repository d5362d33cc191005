"""The hunt for cliffs: operators of seeded shapes, in three dtypes, each beside CUDA's kernel.

Times are the GPU's: the sum of Pumice's dispatches in `profile`, and a tenth of a CUDA graph that
has the operator ten times.
"""

import copy
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import pumice

from . import timing, turns
from .contest import TORCH_DEVICE, error_of
from .hunt_cases import Case, draw
from .peers import Captured

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_REPEATS = 10
_WORST_SHOWN = 15
Row = dict[str, Any]


def cuda_microseconds(function: Any, inputs: Sequence[Any]) -> float:
    graph = Captured(function, inputs, _REPEATS)
    return float(timing.measure(graph, 0.003)["min_ms"]) * 1000 / _REPEATS


def prepare(case: Case, dtype: Any) -> Callable[[], Row]:
    """Compiles the case and checks its result. What it returns takes the times."""

    def converted(inputs: Sequence[Any], dtype: Any, device: str) -> tuple[Any, ...]:
        return tuple(x.to(device, dtype if x.is_floating_point() else x.dtype) for x in inputs)

    model = case.module().to_empty(device=TORCH_DEVICE).to(dtype)
    for weight in model.parameters():
        weight.normal_(std=weight[0].numel() ** -0.5)
    with torch.device(TORCH_DEVICE):
        inputs = converted(case.inputs(), dtype, TORCH_DEVICE)
    on_host = converted(inputs, dtype, "cpu")
    wide = copy.deepcopy(model).double()
    expected = wide(*converted(inputs, torch.float64, TORCH_DEVICE))
    row: Row = {"case": case.name, "dtype": str(dtype).removeprefix("torch.")}
    row["torch_error"] = error_of(model(*inputs), expected)
    try:
        program = pumice.compile(wide.to("cpu", dtype), on_host)
        row["error"] = error_of(program(*on_host), expected)
    except (pumice.Error, ValueError) as failure:
        return partial(dict, row, failure=str(failure))

    def time() -> Row:
        profile = program.profile(*on_host)
        row["pumice_us"] = profile.microseconds
        row["kernels"] = [f"{one.microseconds:.0f} us: {one.kernel}" for one in profile]
        if TORCH_DEVICE == "cuda":
            row["cuda_us"] = cuda_microseconds(model, converted(on_host, dtype, "cuda"))
        return row

    return time


def _prepare_all(seeds: Sequence[int]) -> Callable[[], list[Row]]:
    prepared = []
    for seed in seeds:
        for dtype in _DTYPES:
            torch.manual_seed(seed)
            prepared.append(prepare(draw(seed), dtype))
            torch.cuda.empty_cache()
    return lambda: [time() for time in prepared]


def is_wrong(row: Row) -> bool:
    """PyTorch's own error counts as at least a rounding, or a few for long sums in float32."""
    least = max(torch.finfo(getattr(torch, row["dtype"])).eps / 2, 5e-6)
    return "failure" in row or row["error"] > 2 * max(row["torch_error"], least)


def run(shapes: int, jobs: int) -> list[Row]:
    """A row for each shape and dtype, the worst first."""
    parts = max(min(jobs, shapes), shapes // 8)
    shares = [partial(_prepare_all, range(first, shapes, parts)) for first in range(parts)]
    rows = [row for share in turns.run(shares, jobs) for row in share]
    for row in rows:
        row["ratio"] = row["pumice_us"] / row["cuda_us"] if "cuda_us" in row else 0
    rows.sort(key=lambda row: -row["ratio"])
    if ratios := [row["ratio"] for row in rows if row["ratio"]]:
        mean = statistics.geometric_mean(ratios)
        print(f"{len(ratios)} cases take {mean:.2f} of CUDA's time in the geometric mean. Worst:")
    for row in rows[: min(_WORST_SHOWN, len(ratios))]:
        times = f"{row['pumice_us']:8.0f} us over {row['cuda_us']:6.0f}"
        print(f"  {row['ratio']:5.2f} {times}  {row['dtype']:9} {row['case']}")
    for row in filter(is_wrong, rows):
        why = row.get("failure") or f"off by {row['error']:.1e}, not {row['torch_error']:.1e}"
        print(f"  WRONG: {row['dtype']} {row['case']}: {why}")
    return rows
