"""Where the GPU's time goes in one call."""

import json
import os
from pathlib import Path
from typing import NamedTuple


class Dispatch(NamedTuple):
    kernel: str
    """The kernel, its problem size and its tile."""
    source: str
    """The operator and its place in the model."""
    microseconds: float
    flops: float
    bytes: float
    """Of the tensors that are read and written."""
    registers: int = 0
    """The 32-bit words of each thread. This and the next are 0 if the driver does not tell."""
    spills: int = 0
    """In the driver's own unit."""

    @property
    def flops_per_second(self) -> float:
        return self.flops / max(self.microseconds, 1e-3) * 1e6

    @property
    def bytes_per_second(self) -> float:
        return self.bytes / max(self.microseconds, 1e-3) * 1e6


class Profile(list[Dispatch]):
    """The dispatches of a call, in order. It prints as a table."""

    @property
    def microseconds(self) -> float:
        return sum(dispatch.microseconds for dispatch in self)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace in Chrome's format, which Perfetto opens."""
        events, now = [], 0.0
        for one in self:
            about = {"source": one.source, "flops": one.flops, "bytes": one.bytes}
            about |= {"registers": one.registers, "spills": one.spills}
            timing = {"ph": "X", "pid": 0, "tid": 0, "ts": now, "dur": one.microseconds}
            events.append({"name": one.kernel, **timing, "args": about})
            now += one.microseconds
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def __str__(self) -> str:
        lines = [
            f"{'GPU us':>10} {'GFLOP/s':>9} {'GB/s':>7} registers spills  {'kernel':72} source"
        ]
        for one in self:
            registers, spills = (one.registers, one.spills) if one.registers or one.spills else "--"
            lines.append(
                f"{one.microseconds:10.1f} {one.flops_per_second / 1e9:9.0f} "
                f"{one.bytes_per_second / 1e9:7.0f} {registers:>9} {spills:>6}  "
                f"{one.kernel:72} {one.source}"
            )
        return "\n".join([*lines, f"{self.microseconds:10.1f} in all, in {len(self)} dispatches"])
