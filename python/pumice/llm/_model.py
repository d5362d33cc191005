import operator
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import DeviceInfo, Error, Stats
from .._export import import_torch
from .._loading import settings_from
from .._progress import if_slow, show_bytes
from . import _checkpoints, _gguf, _sampling_defaults
from ._checkpoint_files import checkpoint_files
from ._checkpoints import Folder
from ._conversion import Progress, Settings, convert, convert_gguf
from ._stream import Allowed, TokenStream, as_words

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


def _checked(max_length: Any, options: dict[str, Any]) -> tuple[int, Settings]:
    settings = settings_from(options)
    _core.check_options(settings)
    if (length := _integer(max_length, "max_length")) < _LEAST_LENGTH:
        raise Error(f"max_length is {max_length}, but must be at least {_LEAST_LENGTH}")
    return length, settings


def _gguf_tokenizer(file: _gguf.GgufFile) -> Any:
    from ._gguf_tokenizer import tokenizer_of

    return tokenizer_of(file)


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
    _make_tokenizer: Callable[[], Any] | None = None  # the same, for a GGUF file
    _tokenizer_error: Error | None = None
    _checkpoint = ""  # the folder that the tokenizer is from
    _sampling: _sampling_defaults.Defaults | None = None  # the publisher's, which `save` keeps

    @if_slow("converting the model")
    def __init__(
        self, model: Any, max_length: int = 2048, *, progress: Progress = _silently, **options: Any
    ) -> None:
        self._core = convert(lambda: model, lambda: None, *_checked(max_length, options), progress)

    @classmethod
    @if_slow("loading")
    def from_pretrained(
        cls, name: Folder, max_length: int = 2048, *, progress: Progress = _silently, **options: Any
    ) -> Self:
        """Takes a model and its tokenizer from a GGUF file, a checkpoint or the Hub."""
        loaded, wishes = cls.__new__(cls), _checked(max_length, options)
        if _gguf.is_gguf(name):
            file = _gguf.read(name)
            loaded._core = convert_gguf(file, *wishes, progress)
            loaded._make_tokenizer = partial(_gguf_tokenizer, file)
            loaded._sampling = _sampling_defaults.of_gguf(file)
            return loaded

        def read() -> Any:
            import_torch()
            return _checkpoints.read_model(name, progress)

        is_local = Path(name).is_dir()
        if not Path(name, "config.json").exists() and (inside := sorted(Path(name).glob("*.gguf"))):
            raise Error(f"{name} is a folder; name a GGUF file in it, such as {inside[0]}")
        if not is_local and checkpoint_files(name):
            # This asks the Hub, whose files may be newer than those of the exported step.
            loaded._read_tokenizer(name, progress)
        loaded._core = convert(read, partial(checkpoint_files, name), *wishes, progress)
        if not loaded._checkpoint and (not is_local or any(Path(name).glob("tokenizer*"))):
            loaded._read_tokenizer(name, progress)
        loaded._sampling = _sampling_defaults.of_folder(name)
        return loaded

    def _read_tokenizer(self, name: Folder, progress: Progress) -> None:
        progress("reading the tokenizer")
        try:  # Now, while the checkpoint is this model's. Ids can be generated without it.
            self.tokenizer = _checkpoints.read_tokenizer(
                name, f"cannot load the tokenizer of {name}"
            )
        except Error as error:
            self._tokenizer_error = error
        self._checkpoint = os.path.abspath(name)

    @classmethod
    @if_slow("loading")
    def load(cls, folder: Folder, max_length: int | None = None, **options: Any) -> Self:
        """Loads what `save` wrote, with the options and by default the `max_length` that it had."""
        loaded = cls.__new__(cls)
        length = None if max_length is None else _integer(max_length, "max_length")
        loaded._core = _core.LanguageModel.load(folder, settings_from(options), length, show_bytes)
        loaded._tokenizer_files = loaded._core.tokenizer_files()
        loaded._sampling = _sampling_defaults.of_folder(folder)
        return loaded

    @if_slow("saving")
    def save(self, folder: Folder) -> None:
        """Writes a folder for `load`, here or in C++. It has the tokenizer too, if there is one.

        A model that is there is replaced all at once, and no other file is deleted.
        """
        files = self._tokenizer_files
        if files is None:
            files = {} if self.tokenizer is None else _checkpoints.files_of(self.tokenizer)
            if files and self._sampling:
                files |= _sampling_defaults.as_files(self._sampling)
        self._core.save(folder, files, self._checkpoint)

    @property
    def tokenizer(self) -> Any:
        """That of `from_pretrained` or of the saved folder, or one that was assigned, or None."""
        if self._tokenizer_error is not None:
            raise self._tokenizer_error
        if self._tokenizer_files:
            self.tokenizer = _checkpoints.tokenizer_from(self._tokenizer_files)
        if self._make_tokenizer is not None:
            self.tokenizer = self._make_tokenizer()
        return self._tokenizer

    @tokenizer.setter
    def tokenizer(self, tokenizer: Any) -> None:
        self._tokenizer, self._tokenizer_files, self._tokenizer_error = tokenizer, None, None
        self._make_tokenizer, self._checkpoint = None, ""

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
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logprobs: int | None = None,
        allowed: Allowed | None = None,
    ) -> TokenStream:
        """The tokens that follow `token_ids`, up to and including a stop id, or to `max_length`.

        What the prompt has in common with a sequence in the cache is not computed again. Up to
        `max_batch` streams that are being read are decoded together. `allowed` is called before
        each choice with the token chosen before, if any, and gives a bit for each token, or None.
        """
        stream = self._core.generate(
            _ids(token_ids),
            _integer(max_new_tokens, "max_new_tokens"),
            temperature,
            0 if top_k is None else _integer(top_k, "top_k"),
            1.0 if top_p is None else top_p,
            None if seed is None else operator.index(seed) % 2**64,
            None if stop_ids is None else _ids(stop_ids),
            min_p or 0.0,
            (
                1.0 if repetition_penalty is None else repetition_penalty,
                presence_penalty or 0.0,
                frequency_penalty or 0.0,
            ),
            None if logprobs is None else _integer(logprobs, "logprobs"),
            None if allowed is None else as_words(allowed),
        )
        return TokenStream(stream)

    def step(self, streams: Iterable[TokenStream]) -> None:
        """Runs one step for these streams, after which those that are `ready` can be read.

        A step has a token for each of up to `max_batch` of them, or a chunk of one prompt. The
        others wait for a place in their order. If a stream fails, reading it raises the error.
        """
        self._core.step([stream._core for stream in streams])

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
        """What the cache has grown to."""
        return self._core.cache_bytes()

    @property
    def tokens_computed(self) -> int:
        """How many tokens have gone through the model since it was loaded."""
        return self._core.tokens_computed()

    @property
    def max_length(self) -> int:
        return self._core.max_length

    @property
    def max_batch(self) -> int:
        return self._core.max_batch

    @property
    def vocabulary_size(self) -> int:
        return self._core.vocabulary_size

    @property
    def stop_ids(self) -> list[int]:
        """The model's own."""
        return self._core.stop_ids

    @property
    def sampling_defaults(self) -> dict[str, float]:
        """What its publisher recommends, as arguments for `generate`."""
        return dict(self._sampling or {})

    @property
    def device(self) -> DeviceInfo:
        return self._core.device
