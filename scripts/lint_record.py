"""Which files have passed a check as they are now."""

import hashlib
import json
from pathlib import Path

from .layers import INCLUDE

# These decide what the tools are and what they look for.
_SETTINGS = (".clang-tidy", ".clang-format", "scripts/conda-packages.txt", "scripts/tidy.py")


class Record:
    """A file counts as changed if it, a header that it reaches, or its `flags` have."""

    def __init__(self, root: Path, path: Path) -> None:
        self._root, self._path = root, path
        self._passed: dict[str, str] = json.loads(path.read_text()) if path.exists() else {}
        self._waiting: dict[str, str] = {}

    def is_new(self, name: str, flags: str) -> bool:
        digest = hashlib.sha256(flags.encode())
        for file in (*(self._root / one for one in _SETTINGS), *self._reached(self._root / name)):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        self._waiting[name] = digest.hexdigest()
        return self._passed.get(name) != self._waiting[name]

    def note_passed(self, name: str) -> None:
        """For the file as `is_new` saw it, so that an edit during the check is not missed."""
        self._passed[name] = self._waiting[name]
        fresh = self._path.with_suffix(".new")
        fresh.write_text(json.dumps(self._passed))
        fresh.replace(self._path)

    def _reached(self, source: Path) -> list[Path]:
        found = [source]
        for file in found:
            for header in INCLUDE.findall(file.read_text()):
                places = (file.parent, self._root / "src", self._root / "include")
                candidates = ((place / header).resolve() for place in places)
                found += [one for one in candidates if one.is_file() and one not in found]
        return found
