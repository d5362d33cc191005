import json
import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import DeviceInfo, Error, Stats
from .._export import import_torch
from .._loading import settings_from
from .._progress import if_slow
from . import _checkpoints
from ._checkpoints import Folder

Progress = Callable[[str], None]

_LEAST_LENGTH = 4


def _silently(_: str) -> None:
    pass


def _integer(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"{name} must be an integer, not {value!r}") from None
    if abs(number) >= 2**63:
        raise Error(f"{name} is {number}, which does not fit 64 bits")
    return number


def _ids(tokens: Any) -> list[int]:
    """A sequence, array or tensor of ids, which may be a batch of one."""
    if isinstance(tokens, (str, bytes)) or not isinstance(tokens, Iterable):
        raise Error(f"expected token ids, not {type(tokens).__name__}; see the tokenizer")
    listed = tokens.tolist() if hasattr(tokens, "tolist") else list(tokens)
    if len(listed) == 1 and isinstance(listed[0], (list, tuple)):
        listed = listed[0]
    return [_integer(token, "a token id") for token in listed]


def _stop_ids(model: Any) -> list[int]:
    ids = model.generation_config.eos_token_id
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)


def is_saved(folder: Folder) -> bool:
    """The second place is that of a save which was killed after it had taken effect."""
    return any(Path(folder, place, "pumice.json").is_file() for place in ("", ".pumice-saved"))


class LanguageModel:
    """A decoder with its weights and its KV cache on the GPU.

    `max_length` counts the prompt and what is generated. A model with fewer learned positions has
    as many as it has. `progress` is told what loading is doing. The options are those of
    `pumice.load`.
    """

    _core: _core.LanguageModel
    _tokenizer: Any = None
    _tokenizer_files: _checkpoints.Files | None = None  # until the tokenizer is made from them
    _tokenizer_error: Error | None = None
    _checkpoint = ""  # the folder that the tokenizer is from

    @if_slow("converting the model")
    def __init__(
        self, model: Any, max_length: int = 2048, *, progress: Progress = _silently, **options: Any
    ) -> None:
        import_torch()
        _checkpoints.import_transformers()
        from ._step import export_step

        settings = settings_from(options)
        _core.check_options(settings)
        if _integer(max_length, "max_length") < _LEAST_LENGTH:
            raise Error(f"max_length is {max_length}, but must be at least {_LEAST_LENGTH}")
        with tempfile.TemporaryDirectory() as folder:
            progress("exporting")
            export_step(model, int(max_length), Path(folder, "model.pumice"))
            saved = {"format_version": 1, "precision": "native", "weights": "none"}
            Path(folder, "pumice.json").write_text(
                json.dumps(saved | {"stop_ids": _stop_ids(model)})
            )
            progress("moving the weights to the GPU")
            try:
                self._core = _core.LanguageModel.load(folder, settings)
            except Error as error:
                raise type(error)(str(error).removeprefix(f"{folder}: ")) from None

    @classmethod
    def from_pretrained(
        cls, name: Folder, max_length: int = 2048, *, progress: Progress = _silently, **options: Any
    ) -> Self:
        """Takes a model and its tokenizer from the Hugging Face Hub, or from a folder like its."""
        import_torch()
        loaded = cls(
            _checkpoints.read_model(name, progress), max_length, progress=progress, **options
        )
        if not Path(name).is_dir() or any(Path(name).glob("tokenizer*")):
            progress("reading the tokenizer")
            try:  # Now, while the checkpoint is this model's. Ids can be generated without it.
                loaded.tokenizer = _checkpoints.read_tokenizer(
                    name, f"cannot load the tokenizer of {name}"
                )
            except Error as error:
                loaded._tokenizer_error = error
            loaded._checkpoint = os.path.abspath(name)
        return loaded

    @classmethod
    @if_slow("loading")
    def load(cls, folder: Folder, **options: Any) -> Self:
        """Loads what `save` wrote, with the precision and the weights that it had."""
        loaded = cls.__new__(cls)
        loaded._core = _core.LanguageModel.load(folder, settings_from(options))
        loaded._tokenizer_files = loaded._core.tokenizer_files()
        return loaded

    @if_slow("saving")
    def save(self, folder: Folder) -> None:
        """Writes a folder for `load`, here or in C++. It has the tokenizer too, if there is one.

        A model that is there is replaced all at once, and no other file is deleted.
        """
        files = self._tokenizer_files
        if files is None:
            files = {} if self.tokenizer is None else _checkpoints.files_of(self.tokenizer)
        self._core.save(folder, files, self._checkpoint)

    @property
    def tokenizer(self) -> Any:
        """That of `from_pretrained` or of the saved folder, or one that was assigned, or None."""
        if self._tokenizer_error is not None:
            raise self._tokenizer_error
        if self._tokenizer_files:
            self.tokenizer = _checkpoints.tokenizer_from(self._tokenizer_files)
        return self._tokenizer

    @tokenizer.setter
    def tokenizer(self, tokenizer: Any) -> None:
        self._tokenizer, self._tokenizer_files, self._tokenizer_error = tokenizer, None, None
        self._checkpoint = ""

    def generate(
        self,
        token_ids: Any,
        max_new_tokens: int,
        temperature: float = 0.0,
        stop_ids: Iterable[int] | None = None,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The tokens that follow `token_ids`, up to and including a stop id, or to `max_length`.

        What the prompt has in common with the tokens of the call before is not computed again.
        """
        stream = self._core.generate(
            _ids(token_ids),
            _integer(max_new_tokens, "max_new_tokens"),
            temperature,
            0 if top_k is None else _integer(top_k, "top_k"),
            1.0 if top_p is None else top_p,
            None if seed is None else operator.index(seed) % 2**64,
            None if stop_ids is None else _ids(stop_ids),
        )
        return _tokens_of(stream)

    def logits(self, token_ids: Any) -> NDArray[np.float32]:
        """The scores of all tokens for the place after `token_ids`."""
        return self._core.logits(_ids(token_ids))

    def reset(self) -> None:
        """Forgets the tokens in the cache."""
        self._core.reset()

    def describe(self) -> str:
        """The dispatches of the step that ran last."""
        return self._core.describe()

    @property
    def stats(self) -> Stats:
        """Figures for the step that ran last. `weight_bytes` includes `cache_bytes`."""
        return self._core.stats()

    @property
    def cache_bytes(self) -> int:
        return self._core.cache_bytes

    @property
    def tokens_computed(self) -> int:
        """How many tokens have gone through the model since it was loaded."""
        return self._core.tokens_computed()

    @property
    def max_length(self) -> int:
        return self._core.max_length

    @property
    def vocabulary_size(self) -> int:
        return self._core.vocabulary_size

    @property
    def stop_ids(self) -> list[int]:
        """The model's own."""
        return self._core.stop_ids

    @property
    def device(self) -> DeviceInfo:
        return self._core.device


def _tokens_of(stream: _core.TokenStream) -> Iterator[int]:
    yield from iter(stream.next, None)
