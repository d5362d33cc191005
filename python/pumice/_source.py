"""Where a program came from, which is what its pickle holds."""

import hashlib
import mmap
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from ._core import Error
from ._stamps import stamp_of

_SMALL = 1 << 20


def _outlasting_its_folder(path: Path) -> BinaryIO:
    if sys.platform != "win32":
        return path.open("rb")
    # A mapped file cannot be deleted. This copy goes by itself when its last handle is closed.
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with path.open("rb") as file:
        shutil.copyfileobj(file, copy)
    copy.flush()
    return copy


@dataclass(frozen=True)
class Contents:
    """The bytes of a file that is about to be deleted."""

    data: bytes | mmap.mmap

    @classmethod
    def of(cls, path: Path) -> Self:
        """A mapping costs a file descriptor in place of memory, so only large files get one."""
        if path.stat().st_size < _SMALL:
            return cls(path.read_bytes())
        with _outlasting_its_folder(path) as file:
            return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, (bytes(self.data),)


class WatchedFile:
    """A file as it is now. Most programs are never pickled, so a large one is hashed only then."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = self._stamp_now()
        self._digest: bytes | None = None
        # A small file can be written twice within one tick of the file system's clock.
        if self._stamp and self._stamp[0] < _SMALL and path.is_file():
            self._digest = self._digest_now()

    def _stamp_now(self) -> tuple[int, ...] | None:
        try:
            return stamp_of(self.path)
        except (OSError, ValueError):
            return None

    def _digest_now(self) -> bytes | None:
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError:
            return None

    def digest(self) -> bytes:
        if self._digest is None:
            digest = self._digest_now()
            if digest is None or self._stamp_now() != self._stamp:
                raise Error(
                    f"the program cannot be pickled: {self.path} has changed since it was loaded"
                )
            self._digest = digest
        return self._digest
