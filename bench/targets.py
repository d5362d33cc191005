"""What Pumice aims for on an H100, beside the figures of a report."""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

from .models import CONVOLUTIONAL, MODELS

Report = dict[str, Any]
_GRAPHS = ("cuda-graph", "cuda-graph-nhwc")


class Target(NamedTuple):
    what: str
    at_most: bool
    limit: float
    figure: Callable[[Report], float]  # raises KeyError if it was not measured


def _at(path: tuple[str, ...], report: Report) -> Any:
    return reduce(operator.getitem, path, report)


def _over_best(path: tuple[str, ...], one: str, others: tuple[str, ...], report: Report) -> float:
    times = {name: entry["median_ms"] for name, entry in _at((*path, "times"), report).items()}
    return float(times[one] / min(times.get(name, times[others[0]]) for name in others))


def _share(path: tuple[str, ...], of: tuple[str, ...], report: Report) -> float:
    return float(_at(path, report) / _at(of, report))


def _models() -> Iterator[Target]:
    for peer, peers, limit, names in (
        ("Inductor", ("inductor",), 1.0, ("mobilenet_v2", "bert-base")),
        ("Inductor", ("inductor",), 1.25, ("resnet50", "vit_b_16")),
        ("the faster CUDA graph", _GRAPHS, 1.25, ("whisper-base", "resnet50-batch32")),
    ):
        for name in names:
            figure = partial(_over_best, ("models", name), "pumice", peers)
            yield Target(f"{name}: time over that of {peer}", True, limit, figure)
    for part, how, limit in (("models", "", 5), ("no_matrix", ", without cooperative matrices", 3)):
        for name in CONVOLUTIONAL:
            figure = partial(_over_best, (part, name), "ncnn", ("pumice-host",))
            yield Target(f"{name}: speed over that of ncnn{how}", False, limit, figure)
    for name in MODELS:
        figure = partial(_over_best, ("models", name), "pumice", ("pumice-tuned",))
        yield Target(f"{name}: untuned time over tuned", True, 1.25, figure)


def _others() -> Iterator[Target]:
    for how, limit, part, contender in (
        ("", 300, "matmul", "pumice"),
        (", tuned", 300, "matmul", "pumice-tuned"),
        (" with khr-matrix", 200, "khr_matmul", "pumice"),
    ):
        figure = partial(_at, (part, "float16", contender))
        yield Target(f"matmul{how}: TFLOP/s", False, limit, figure)
    figure = partial(_share, ("matmul", "float32", "pumice"), ("matmul", "float32", "cuda"))
    yield Target("matmul in fp32: share of cuBLAS", False, 0.7, figure)
    for name in ("elementwise", "softmax", "layer norm", "transpose"):
        figure = partial(_share, ("streaming", name, "pumice"), ("streaming", "copy", "cuda"))
        yield Target(f"{name}: share of the bandwidth of CUDA's copy", False, 0.85, figure)
    for name, seconds in (("cold", 3), ("warm", 0.3), ("tuning", 60)):
        what = f"resnet50 to its first result, {name}: seconds"
        yield Target(what, True, seconds, partial(_at, ("startup", name)))


def table(report: Report) -> str:
    """Markdown, with a row for each target that the report has the figures for."""
    rows = []
    for what, at_most, limit, figure in (*_models(), *_others()):
        try:
            value = figure(report)
        except KeyError:
            continue
        met = value <= limit if at_most else value >= limit
        wanted = f"at {'most' if at_most else 'least'} {limit:g}"
        rows.append(f"| {what} | {wanted} | {value:.3g}{'' if met else ', **missed**'} |")
    return "\n".join(
        ["| Figure | Target on an H100 | Measured |", "|---|---|---|", *rows] if rows else []
    )
