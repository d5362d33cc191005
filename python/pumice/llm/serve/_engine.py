"""The one thread that runs the model, and the places in its queue."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import LanguageModel, TokenStream
from ._errors import ApiError

# Sending a chunk costs Python far more than a token does. Above this rate, tokens share chunks.
_CHUNKS_A_SECOND = 3000


class Sequence:
    """The engine's thread writes to this, and the event loop reads."""

    def __init__(self, stream: TokenStream, has_logprobs: bool) -> None:
        self.stream = stream
        self.has_logprobs = has_logprobs
        self.tokens: deque[tuple[int, Any]] = deque()  # with their logprobs
        self.cached_tokens: int | None = None  # until the first token
        self.error: BaseException | None = None
        self.ended = False  # set after the last token and the error
        self.cancelled = False
        self.news: asyncio.Event | None = None

    def collect(self) -> bool:
        """Takes the tokens that are ready. True if the client should hear of it at once."""
        stream, is_first = self.stream, self.cached_tokens is None
        try:
            while stream.ready:
                self.tokens.append((next(stream), stream.logprobs if self.has_logprobs else None))
                if self.cached_tokens is None:
                    self.cached_tokens = stream.cached_tokens
        except StopIteration:
            self.end()
        except BaseException as error:  # A panic in the grammar's library is no Exception.
            self.end(error)
        return self.ended or (is_first and self.cached_tokens is not None)

    def end(self, error: BaseException | None = None) -> None:
        self.stream.close()
        self.error = error
        self.ended = True


def _tell(sequences: list[Sequence]) -> None:
    for sequence in sequences:
        if sequence.news:
            sequence.news.set()


def _stopping() -> ApiError:
    return ApiError("the server is shutting down", code="shutting_down", status=503)


class Engine:
    """Its methods are for the event loop."""

    def __init__(self, model: LanguageModel, max_queue: int) -> None:
        self._model = model
        self.capacity = model.max_batch + max_queue
        self.taken = 0
        self._arrivals: deque[Sequence] = deque()
        self._wake = threading.Event()
        self._stopped = False

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._thread = threading.Thread(target=self._run, args=[loop], name="engine", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def join(self) -> None:
        self._thread.join()

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        if self.taken + count > self.capacity:
            message = f"the queue is full, with {self.taken} of {self.capacity} sequences"
            raise ApiError(message, code="rate_limit_exceeded", status=429)
        self.taken += count
        try:
            yield
        finally:
            self.taken -= count

    @contextmanager
    def running(self, sequences: list[Sequence]) -> Iterator[asyncio.Event]:
        """The event is set when one of them has tokens or has ended."""
        if self._stopped:
            raise _stopping()
        news = asyncio.Event()
        for sequence in sequences:
            sequence.news = news
        self._arrivals.extend(sequences)
        self._wake.set()
        try:
            yield news
        finally:
            for sequence in sequences:
                sequence.cancelled = True

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        active: list[Sequence] = []
        told = 0.0
        while not self._stopped:
            if not active and not self._arrivals:
                self._wake.wait()
                self._wake.clear()
            while self._arrivals:
                active.append(self._arrivals.popleft())
            due = self._step(active)
            active = [sequence for sequence in active if not sequence.ended]
            now = time.perf_counter()
            if (now - told) * _CHUNKS_A_SECOND >= min(len(active), self._model.max_batch):
                due += [sequence for sequence in active if sequence.tokens]
                told = now
            if due:
                loop.call_soon_threadsafe(_tell, due)
        active += self._arrivals
        for sequence in active:
            sequence.end(_stopping())
        loop.call_soon_threadsafe(_tell, active)

    def _step(self, sequences: list[Sequence]) -> list[Sequence]:
        """Returns those whose news should not wait."""
        live = []
        for sequence in sequences:
            if sequence.cancelled:
                sequence.end()
            else:
                live.append(sequence)
        try:
            if live:
                self._model.step([sequence.stream for sequence in live])
        except Exception as error:  # It belongs to no one stream, and nobody may be left waiting.
            for sequence in live:
                sequence.end(error)
            return live
        return [sequence for sequence in live if sequence.collect()]
