"""Writing a .pt2 file whole or not at all.

PyTorch's writer aborts the process once a write has raised, be it for a full disk or for Ctrl-C. So
its writes never fail, and it runs in a thread, which gets no signals.
"""

import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ._core import Error


class _Draft(io.BufferedWriter):
    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def save_whole(exported: Any, target: Path) -> None:
    import torch

    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            path = Path(folder, "unfinished")
            with _Draft(io.FileIO(path, "w")) as draft, ThreadPoolExecutor(1) as thread:
                thread.submit(torch.export.save, exported, draft).result()
            if draft.failure is not None:
                raise draft.failure
            path.replace(target)
    except OSError as error:
        raise Error(f"cannot write {target}: {error.strerror}") from None
