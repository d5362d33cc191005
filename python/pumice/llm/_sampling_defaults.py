"""The sampling settings that a model's publisher recommends, by the names of `generate`."""

import json
import math
import os
from pathlib import Path
from typing import Any

from . import _gguf
from ._checkpoint_files import GENERATION_CONFIG, _find_here

Defaults = dict[str, float]

# Not generation_config.json, which a save into the checkpoint's folder would displace.
_SAVED = "sampling.json"
_GGUF_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}


def _is_usable(name: str, value: Any) -> bool:
    if type(value) not in ((int,) if name == "top_k" else (int, float)) or not 0 <= value < 2**31:
        return False
    most = 1 if name in ("top_p", "min_p") else math.inf
    return bool(value <= most and (value > 0 or name == "temperature"))


def _usable(settings: dict[str, Any]) -> Defaults:
    return {name: settings[name] for name in _GGUF_KEYS if _is_usable(name, settings.get(name))}


def of_gguf(file: _gguf.GgufFile) -> Defaults:
    keys = _GGUF_KEYS.items()
    return _usable({name: file.metadata.get(f"general.sampling.{key}") for name, key in keys})


def of_folder(name: str | os.PathLike[str]) -> Defaults:
    """Of a saved folder, a checkpoint, or a model that has been fetched from the Hub."""
    name = os.fspath(name)
    try:
        path = _find_here(name, GENERATION_CONFIG)
        if Path(name, "pumice.json").exists():
            path = _find_here(name, _SAVED) or path
        settings = json.loads(Path(path).read_bytes()) if path else {}
    except (OSError, ValueError, ImportError):
        return {}
    if not isinstance(settings, dict):
        return {}
    return _usable(settings | ({"temperature": 0} if settings.get("do_sample") is False else {}))


def as_files(defaults: Defaults) -> dict[str, bytes]:
    """What a saved folder has beside its tokenizer."""
    return {_SAVED: json.dumps(defaults).encode()} if defaults else {}
