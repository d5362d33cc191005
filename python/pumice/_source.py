"""Where a program came from, which is what its pickle holds."""

import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

_SMALL = 1 << 20


@dataclass(frozen=True)
class Contents:
    """The bytes of a file that is about to be deleted."""

    data: bytes | mmap.mmap

    @classmethod
    def of(cls, path: Path) -> Self:
        """A mapping costs a file descriptor in place of memory, so only large files get one."""
        if path.stat().st_size < _SMALL:
            return cls(path.read_bytes())
        with path.open("rb") as file:
            return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, (bytes(self.data),)
