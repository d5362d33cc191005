"""The tokens of one generation."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import Error

Allowed = Callable[[int | None], NDArray[Any] | None]


class Logprobs(NamedTuple):
    """Logarithms of probabilities, as the model gives them, before penalties and temperature."""

    chosen: float
    top: list[tuple[int, float]]
    """The likeliest tokens, in order."""


def as_words(allowed: Allowed) -> Allowed:
    def words(previous: int | None) -> NDArray[np.uint32] | None:
        if (mask := allowed(previous)) is None:
            return None
        mask = np.ascontiguousarray(mask)
        if mask.dtype not in (np.int32, np.uint32):
            raise Error(f"a mask has words of int32 or uint32, not {mask.dtype}")
        return mask.reshape(-1).view(np.uint32)

    return words


class TokenStream:
    """An iterator of ids. After an exception it has ended."""

    def __init__(self, core: _core.TokenStream) -> None:
        self._core = core
        self._reading = threading.RLock()  # The core keeps the GIL for a token that is ready.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        try:
            with self._reading:
                token = self._core.next()
        except BaseException:
            self.close()
            raise
        if token is None:
            raise StopIteration
        return token

    def close(self) -> None:
        """Ends the stream, and frees its place in the batch, as dropping it does."""
        self._core.close()

    @property
    def ready(self) -> bool:
        """Whether `next` will return or raise without running the model."""
        return self._core.ready()

    @property
    def logprobs(self) -> Logprobs | None:
        """For the token that came last, if `generate` was asked for them."""
        found = self._core.logprobs()
        return None if found is None else Logprobs(found.chosen, found.top)

    @property
    def cached_tokens(self) -> int:
        """How many tokens of the prompt were in the cache. It is known with the first token."""
        return self._core.cached_tokens()
