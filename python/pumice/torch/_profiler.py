"""The GPU's time in `torch.profiler`: by operator in its tables, and as a track in its traces."""

import bisect
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .. import _core
from ._private import DEVICE_TYPE, NAME

_TRACK = 1 << 20  # Above the ids of processes that a trace has.


def _owners(events: list[Any], moments: list[float]) -> list[Any]:
    """For each moment, the event that began last of those that had not ended, or None."""
    ordered = sorted(events, key=lambda event: (event.time_range.start, -event.time_range.end))
    starts = [event.time_range.start for event in ordered]
    # An event that has ended leads to the one before it that ends later.
    outer: list[int] = []
    for place, event in enumerate(ordered):
        before = place - 1
        while before >= 0 and ordered[before].time_range.end <= event.time_range.end:
            before = outer[before]
        outer.append(before)

    def owner(moment: float) -> Any:
        place = bisect.bisect(starts, moment) - 1
        while place >= 0 and ordered[place].time_range.end < moment:
            place = outer[place]
        return ordered[place] if place >= 0 else None

    return [owner(moment) for moment in moments]


def _start(usual: Callable[..., Any], profile: Any) -> None:
    if profile.use_device:  # It is "cuda" by default in a build for CUDA.
        _core.start_timing()
    usual(profile)


def _stop(usual: Callable[..., Any], profile: Any, *error: Any) -> Any:
    if profile.enabled and profile.use_device:
        profile.vulkan_work = _core.stop_timing()
    return usual(profile, *error)


def _beginnings(work: list[Any], origin: int) -> list[float]:
    """The clocks differ. With the least shift, no work starts before it is asked for."""
    shift = max(((one.asked_at - origin) / 1000 - one.begin for one in work), default=0)
    return [one.begin + shift for one in work]


def _parse(usual: Callable[..., Any], profile: Any, result: Any, **options: Any) -> Any:
    events = usual(profile, result, **options)
    origin = result.trace_start_ns()
    profile.vulkan_names = {}
    operators = [
        event
        for event in events
        if not event.is_async and not getattr(event, "is_python_function", False)
    ]
    for index, work in getattr(profile, "vulkan_work", {}).items():
        owners = _owners(operators, [(one.asked_at - origin) / 1000 for one in work])
        names = [f"{NAME} {owner.name}" if owner else NAME for owner in owners]
        profile.vulkan_names[index] = names
        for one, begin, owner, name in zip(
            work, _beginnings(work, origin), owners, names, strict=True
        ):
            if owner is not None:
                owner.append_kernel(name, index, one.microseconds)
            events.append(
                torch.autograd.profiler_util.FunctionEvent(
                    *(0, name, 0, begin, begin + one.microseconds),
                    input_shapes=[],
                    stack=[],
                    use_device=profile.use_device,
                    device_type=DEVICE_TYPE,
                    device_index=index,
                )
            )
    return events


def _export(usual: Callable[..., Any], profile: Any, path: Any, *args: Any, **options: Any) -> None:
    usual(profile, path, *args, **options)
    if not any(getattr(profile, "vulkan_work", {}).values()):
        return
    profile.key_averages()  # It names the work.
    trace = json.loads(Path(path).read_bytes())
    for index, work in profile.vulkan_work.items():
        place = {"pid": _TRACK + index, "tid": 0}
        begins = _beginnings(work, trace.get("baseTimeNanoseconds", 0))
        trace["traceEvents"].append(
            {"ph": "M", "name": "process_name", "args": {"name": f"{NAME}:{index}"}} | place
        )
        trace["traceEvents"] += [
            {
                "ph": "X",
                "cat": "kernel",
                "name": name,
                "ts": begin,
                "dur": one.microseconds,
            }
            | place
            for one, begin, name in zip(work, begins, profile.vulkan_names[index], strict=True)
        ]
    Path(path).write_text(json.dumps(trace))


def register() -> None:
    kind = torch.autograd.profiler.profile
    around: dict[str, Callable[..., Any]] = {
        "_start_trace": _start,
        "__exit__": _stop,
        "_parse_kineto_results": _parse,
        "export_chrome_trace": _export,
    }
    for name, ours in around.items():
        setattr(kind, name, _wrapped(getattr(kind, name), ours))
    usual = torch.autograd._supported_activities
    torch.autograd._supported_activities = lambda: (
        usual() | {torch.profiler.ProfilerActivity.PrivateUse1}
    )


def _wrapped(usual: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(usual)(lambda *args, **options: ours(usual, *args, **options))
