"""Which files make up a safetensors checkpoint. This imports neither PyTorch nor `transformers`."""

import json
import os
from collections.abc import Callable
from functools import partial

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"

_ADAPTER_CONFIG = "adapter_config.json"
_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"

Find = Callable[[str], str | None]  # from the name of a checkpoint's file to its path, if it exists


def weight_files(find: Find) -> tuple[str | None, list[str]] | None:
    """The index's path, if there is one, and the names of the files with the weights.

    None is for any other kind of checkpoint.
    """
    config = find(CONFIG)
    if config is None or find(_ADAPTER_CONFIG):
        return None
    with open(config, "rb") as file:
        if json.load(file).get("transformers_weights"):
            return None
    if find(_SINGLE):
        return None, [_SINGLE]
    if index := find(_INDEX):
        with open(index, "rb") as file:
            return index, sorted(set(json.load(file)["weight_map"].values()))
    return None


def _find_here(name: str, file: str) -> str | None:
    if os.path.isdir(name):
        path: object = os.path.join(name, file)
    else:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(name, file)
    return os.path.abspath(path) if isinstance(path, str) and os.path.isfile(path) else None


def checkpoint_files(name: str | os.PathLike[str]) -> list[str] | None:
    """The local files on which the step depends, if all are there. The Hub is not asked."""
    find = partial(_find_here, os.fspath(name))
    try:
        found = weight_files(find)
        if found is None:
            return None
        index, names = found
        shards = [find(shard) for shard in names]
    except (OSError, ImportError, ValueError, LookupError, TypeError, AttributeError):
        return None  # Reading the model will say what is wrong with it.
    paths = [find(CONFIG), find(GENERATION_CONFIG), index, *shards]
    return None if None in shards else [path for path in paths if path]
