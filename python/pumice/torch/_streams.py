"""Events and streams. A device has one queue, so its streams run in the order of the calls."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any, Self

import torch

from .. import _core
from .._untraced import untraced
from ._devices import current_device, index_of, set_device, synchronize
from ._private import DEVICE_TYPE, NAME

_ids = itertools.count(1)
_chosen = threading.local()


class Event(torch.Event):
    _timed: bool
    _point: _core.Event | None = None
    _index: int | None = None

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Self:
        if interprocess:
            raise _core.UnsupportedError(f"processes cannot share an event on {NAME}")
        event: Self = super().__new__(cls, NAME, enable_timing=enable_timing)
        event._timed = enable_timing
        return event

    @property
    def device(self) -> Any:
        return torch.device(NAME, self._index)

    @untraced
    def record(self, stream: Any = None) -> None:
        self._index = current_device() if stream is None else stream.device_index
        self._point = _core.Event(self._index, self._timed)

    @untraced
    def query(self) -> bool:
        return self._point is None or self._point.is_reached()

    @untraced
    def synchronize(self) -> None:
        if self._point is not None:
            self._point.wait()

    @untraced
    def wait(self, stream: Any = None) -> None:
        """Only the queue of another device could get ahead, and then the host waits for it."""
        if self._index != (current_device() if stream is None else stream.device_index):
            self.synchronize()

    @untraced
    def elapsed_time(self, end_event: Self) -> float:
        """In milliseconds. It waits for both."""
        if self._point is None or end_event._point is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if not (self._timed and end_event._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return end_event._point.microseconds_since(self._point) / 1000


class Stream(torch.Stream):
    priority: int
    _entered: list[Any]

    def __new__(
        cls, device: Any = None, priority: int = 0, *, stream_id: int | None = None
    ) -> Self:
        own: Self = super().__new__(
            cls,
            stream_id=next(_ids) if stream_id is None else stream_id,
            device_index=index_of(device),
            device_type=int(DEVICE_TYPE),
        )
        own.priority, own._entered = priority, []
        return own

    @untraced
    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    @untraced
    def wait_event(self, event: Any) -> None:
        event.wait(self)

    @untraced
    def wait_stream(self, stream: Any) -> None:
        if stream.device_index != self.device_index:
            synchronize(stream.device_index)

    @untraced
    def query(self) -> bool:
        return _core.is_idle(self.device_index)

    @untraced
    def synchronize(self) -> None:
        synchronize(self.device_index)

    def __enter__(self) -> Self:
        self._entered.append(stream(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(*error)


@functools.cache
def _default(index: int) -> Stream:
    return Stream(index, stream_id=0)


@untraced
def default_stream(device: Any = None) -> Stream:
    return _default(index_of(device))


@untraced
def current_stream(device: Any = None) -> Any:
    return vars(_chosen).get(str(index_of(device))) or default_stream(device)


@untraced
def set_stream(stream: Any) -> None:
    if stream is not None:
        set_device(stream.device_index)
        vars(_chosen)[str(stream.device_index)] = stream


@contextlib.contextmanager
def stream(stream: Any) -> Iterator[None]:
    before = [] if stream is None else [current_stream(stream.device_index), current_stream()]
    set_stream(stream)
    try:
        yield
    finally:
        for earlier in before:
            set_stream(earlier)
