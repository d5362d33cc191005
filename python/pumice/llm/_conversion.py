"""From a model or its files to the core's model. The step of files is exported only once."""

import importlib.metadata
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _core
from .._export import import_torch
from .._progress import show_bytes
from .._stamps import stamp_of
from . import _checkpoints, _gguf
from ._collector import without_collecting

Progress = Callable[[str], None]
Settings = dict[str, str]

_LIBRARIES = {"torch", "transformers", "gguf"}
_BITS = {"int8": 8.0, "int4": 4.5}


def _key(files: list[str]) -> str:
    """Changes with the model's files, and with the code that exports it."""
    own = sorted(map(str, Path(__file__).parent.rglob("*.py")))
    changes = [(os.path.abspath(file), *stamp_of(file)) for file in [*files, *own]]
    versions = [
        (name, found.version)
        for name in sorted(_LIBRARIES)
        for found in importlib.metadata.distributions(name=name)
    ]
    return json.dumps([_core.__version__, versions, changes])


def _export(model: Any, archive: Path, settings: Settings, progress: Progress) -> dict[str, Any]:
    import_torch()
    _checkpoints.import_transformers()
    from ._step import export_step

    resident, movable = _checkpoints.weight_sizes(model, _BITS.get(settings.get("weights", "")))
    _core.require_room(settings, resident + movable, movable)
    progress("exporting")
    return export_step(model, archive)


def convert(
    read: Callable[[], Any],
    files: Callable[[], list[str] | None],
    max_length: int,
    settings: Settings,
    progress: Progress,
    mixed: bool = False,
) -> _core.LanguageModel:
    """`read` gives a model of `transformers`, and `files` those on which it depends, if known."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        archive = Path(folder, "model.pumice")
        key = _key(known) if (known := files()) else None
        if entry := key and _core.cached_step(key):
            line, _, contents = entry.partition(b"\n")
            description = line.decode()
            archive.write_bytes(contents)
        else:
            with without_collecting():
                model = read()
                # Files that were missing have been downloaded by now.
                key = key or (_key(known) if (known := files()) else None)
                facts = _export(model, archive, settings, progress)
            description = json.dumps(facts | {"mixed": mixed})
            if key and facts["weights"]:
                _core.cache_step(key, b"%b\n%b" % (description.encode(), archive.read_bytes()))
        progress("moving the weights to the GPU")
        return _core.LanguageModel.load_step(archive, description, settings, max_length, show_bytes)


def convert_gguf(
    file: _gguf.GgufFile, max_length: int, settings: Settings, progress: Progress
) -> _core.LanguageModel:
    def read() -> Any:
        from ._gguf_config import check

        check(file)
        progress("reading the checkpoint")
        import_torch()
        from ._gguf_model import build
        from ._weights import Source, lazy

        def load(entry: _gguf.Entry, dtype: Any) -> Any:
            name = None if entry.type in ("F32", "F16", "BF16") else entry.type
            return lazy(Source(((entry.path, entry.offset, entry.size),), entry.shape, dtype, name))

        return build(file, load)

    types = {entry.type for entry in file.tensors.values()}
    mixed = bool(types - {"F32", "BF16"})
    return convert(read, lambda: file.paths, max_length, settings, progress, mixed)
