"""Writing a .pt2 file whole or not at all.

PyTorch's writer aborts the process once a write has raised, be it for a full disk or for Ctrl-C. So
its writes never fail, and it runs in a thread, which gets no signals.
"""

import io
import os
import secrets
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ._core import Error, replace_by


class _Draft(io.BufferedWriter):
    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def _unnamed(folder: Path) -> io.FileIO | None:
    if sys.platform == "linux":
        with suppress(OSError):
            os.stat("/proc/self/fd")
            return io.FileIO(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "w")
    return None


@contextmanager
def _replacing(target: Path) -> Iterator[io.FileIO]:
    """A new file, which takes the target's name at the end.

    Where the file system can, it has none until then, so a killed process leaves nothing behind.
    """
    # A pipe, a device or a link must stay what it is.
    if target.exists() and not target.is_file():
        with io.FileIO(target, "w") as file:
            yield file
        return
    target = Path(os.path.realpath(target))
    temporary = target.with_name(f".pumice-{secrets.token_hex(4)}.tmp")
    try:
        with _unnamed(target.parent) or io.FileIO(temporary, "x") as file:
            yield file
            if not temporary.exists():
                # Only with a descriptor for the source does os.link follow the link in /proc.
                number = file.fileno()
                os.link(f"/proc/self/fd/{number}", temporary, src_dir_fd=number)
        replace_by(target, temporary)
    finally:
        temporary.unlink(missing_ok=True)


def save_whole(exported: Any, target: Path) -> None:
    import torch

    try:
        with _replacing(target) as file:
            copy = io.FileIO(file.fileno(), "w", closefd=False)
            with _Draft(copy) as draft, ThreadPoolExecutor(1) as thread:
                thread.submit(torch.export.save, exported, draft).result()
            if draft.failure is not None:
                raise draft.failure
    except OSError as error:
        raise Error(f"cannot write {target}: {error.strerror}") from None
