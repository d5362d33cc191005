"""Reading models and tokenizers with `transformers`, and tokenizers as the bytes of their files."""

import copy
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._core import Error, UnsupportedError
from ._checkpoint_files import CONFIG, GENERATION_CONFIG, weight_files

Folder = str | os.PathLike[str]
Files = dict[str, bytes]


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise Error("this needs transformers: pip install transformers") from None
    return transformers


@contextmanager
def _in_one_line(context: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as cause:
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise Error(f"{context}: {reason}") from cause


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    from unittest import mock

    from transformers import core_model_loading

    with mock.patch.object(core_model_loading, "tqdm", lambda items, **_: items, create=True):
        yield


def _from_state_dict(config: Any, state_dict: dict[str, Any]) -> Any:
    from ._kinds import auto_class

    text = config.get_text_config()
    model_class = auto_class(config)._model_mapping[type(config)]
    try:
        return model_class.from_pretrained(
            None,
            config=text if model_class.config_class is type(text) else config,
            state_dict=state_dict,
            output_loading_info=True,
        )
    except ImportError:  # A vision tower may need a library of its own.
        if text is config or auto_class(text) is None:
            raise
        return _from_state_dict(text, state_dict)


def _read_lazily(name: str, config: Any) -> tuple[Any, Any] | None:
    """The model and the report of its loading, if the weights can stay in safetensors files."""
    from transformers import GenerationConfig
    from transformers.utils.hub import cached_file, cached_files

    from ._kinds import quantization_method
    from ._safetensors import lazy_state_dict

    find = partial(
        cached_file,
        name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    found = weight_files(find)
    if found is None:
        return None
    is_mxfp4 = quantization_method(config) is not None
    state_dict = lazy_state_dict(cached_files(name, found[1]), is_mxfp4)
    config = copy.deepcopy(config)
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)
    with _without_progress_bars():
        model, report = _from_state_dict(config, state_dict)
    has_settings = find(GENERATION_CONFIG) is not None
    model.generation_config = GenerationConfig.from_pretrained(
        name, GENERATION_CONFIG if has_settings else CONFIG, _from_model_config=not has_settings
    )
    return model, report


def _read(name: str, config: Any) -> tuple[Any, Any]:
    from ._kinds import auto_class
    from ._weights import NeedsDataError

    loader = import_transformers().AutoModelForCausalLM
    if config is not None:
        loader = auto_class(config)
        with suppress(NeedsDataError):
            if loaded := _read_lazily(name, config):
                return loaded
    model, report = loader.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    return model, report


def read_model(name: Folder, progress: Callable[[str], None]) -> Any:
    """The weights of a safetensors checkpoint are lazy. Those of any other are in memory."""
    transformers = import_transformers()
    from ._kinds import check_checkpoint

    config = None
    # An adapter has none, and another may need its own code. Any other cause comes again below.
    with suppress(Exception):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    with _in_one_line(f"cannot load {name}"):
        if config is not None:
            check_checkpoint(config, os.fspath(name))
        progress("reading the checkpoint")
        model, report = _read(os.fspath(name), config)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    if missing := sorted(parameters.keys() & report["missing_keys"]):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise UnsupportedError(
            f"{name} is not a whole {type(model).__name__}: {missing[0]}{more} would be random"
        )
    return model


def weight_sizes(model: Any, bits: float | None = None) -> tuple[int, int]:
    """The bytes that must be on the GPU, and those of experts and embeddings, which need not.

    With `bits`, each matrix that is not yet quantized counts so many for an element. An embedding
    that is also the head must be on the GPU.
    """
    from ._footprint import resident_and_movable
    from ._kinds import check_model

    check_model(model)
    return resident_and_movable(model, bits)


def read_tokenizer(name: Folder, context: str) -> Any:
    with _in_one_line(context):
        return import_transformers().AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def tokenizer_from(files: Files) -> Any:
    """Some tokenizers read their files again when they are saved, so the copies last as long."""
    folder = Path(tempfile.mkdtemp(prefix="pumice-tokenizer-"))
    try:
        for name, contents in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)
        tokenizer = read_tokenizer(folder, "cannot load the saved tokenizer")
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(tokenizer, shutil.rmtree, folder, ignore_errors=True)
    return tokenizer


def files_of(tokenizer: Any) -> Files:
    with _in_one_line("cannot save the tokenizer"), tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        paths = (path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
