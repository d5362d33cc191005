"""Programs as they were loaded together, and how they are copied and pickled."""

import itertools
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from . import _core
from ._progress import if_slow
from ._source import Contents, WatchedFile


def settings_from(options: dict[str, Any]) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in options.items()
        if value is not None
    }


@dataclass(eq=False)
class Loaded:
    """Programs that share their state. They stay together in a deep copy and in a pickle."""

    cores: dict[str, _core.Program]
    """By method. A program that was loaded by itself has the name ""."""
    source: list[WatchedFile] | Contents
    options: dict[str, Any]

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], options: dict[str, Any], methods: list[str] | None = None
    ) -> Self:
        file = WatchedFile(Path(os.fsdecode(path)).absolute())
        cores = _load(path, options, methods)
        if options.get("data"):
            options["data"] = Path(options["data"]).absolute()
        data = next(iter(cores.values())).data_files
        return cls(cores, [file, *(WatchedFile(one.absolute()) for one in data)], options)

    @classmethod
    def from_temporary(cls, path: Path, options: dict[str, Any]) -> Self:
        return cls(_load(path, options, None), Contents.of(path), options)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.source, Contents):
            return _restore_contents, (self.source, self.options)
        digests = [file.digest() for file in self.source]
        methods = None if "" in self.cores else list(self.cores)
        return _restore_files, (self.source[0].path, digests, self.options, methods)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copies = _core.Program.duplicate(list(self.cores.values()))
        return replace(self, cores=dict(zip(self.cores, copies, strict=True)))


def _load(
    path: str | os.PathLike[str], options: dict[str, Any], methods: list[str] | None
) -> dict[str, _core.Program]:
    with if_slow("loading"):
        if methods is None:
            return {"": _core.Program.load(path, settings_from(options))}
        return _core.Program.load_methods(path, methods, settings_from(options))


def _restore_files(
    path: Path, digests: list[bytes], options: dict[str, Any], methods: list[str] | None
) -> Loaded:
    loaded = Loaded.from_file(path, options, methods)
    assert isinstance(loaded.source, list)
    for file, digest in itertools.zip_longest(loaded.source, digests):
        if file is None or file.digest() != digest:
            changed = (file or loaded.source[0]).path
            raise _core.Error(f"{changed} is not what the program was loaded from")
    return loaded


def _restore_contents(source: Contents, options: dict[str, Any]) -> Loaded:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.pt2")
        path.write_bytes(source.data)
        return Loaded.from_temporary(path, options)
