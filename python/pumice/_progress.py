"""What slow work is doing, on standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Self

_PATIENCE = 2.0
# Held by whoever has the terminal's last line, so that nested and parallel work stays quiet.
_line = threading.Lock()
_BAR_WIDTH = 20
_bars: dict[int, str] = {}  # by the thread that is moving weights


def _on_terminal() -> bool:
    isatty = getattr(sys.stderr, "isatty", None)  # It may be None, or a logger's stand-in.
    return isatty is not None and isatty()


def show_bytes(done: int, total: int) -> None:
    """Adds a bar to the line of this thread's work, until all is done."""
    if done < total:
        filled = "#" * (_BAR_WIDTH * done // total)
        bar = f" [{filled:{_BAR_WIDTH}}] {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
        _bars[threading.get_ident()] = bar
    else:
        _bars.pop(threading.get_ident(), None)


class _LastLine:
    """It erases with spaces, since a Windows console may show escape sequences as they are."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._width = 0

    def show(self, stage: str, start: float, end: str = "") -> None:
        text = f"{stage}... {time.monotonic() - start:.1f} s{_bars.get(self._thread, '')}"
        print(f"\r{text:{self._width}}", end=end, file=sys.stderr, flush=True)
        self._width = 0 if end else len(text)

    def erase(self) -> None:
        print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def if_slow(stage: str) -> Iterator[None]:
    """If the work takes over two seconds, a line on the terminal counts them until it ends."""
    if not _on_terminal() or not _line.acquire(blocking=False):
        yield
        return
    start, done, line = time.monotonic(), threading.Event(), _LastLine()
    _bars.pop(threading.get_ident(), None)

    def count() -> None:
        if done.wait(_PATIENCE):
            return
        line.show(stage, start)
        while not done.wait(0.1):
            line.show(stage, start)
        line.erase()

    counter = threading.Thread(target=count, daemon=True)
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(_line.release)
        counter.start()
        afterwards.callback(counter.join)
        afterwards.callback(done.set)
        yield


class Progress:
    """Call it with the name of each stage. On a terminal the line counts the seconds."""

    def __init__(self) -> None:
        self._stage = ""
        self._start = 0.0
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._live = False
        self._last_line = _LastLine()

    def __enter__(self) -> Self:
        self._live = _on_terminal() and _line.acquire(blocking=False)
        if self._live:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self("")
        if self._live:
            _line.release()

    def __call__(self, stage: str) -> None:
        with self._lock:
            if self._live and self._stage:
                self._last_line.show(self._stage, self._start, "\n")
            self._stage, self._start = stage, time.monotonic()
            if stage and not self._live:
                print(f"{stage}...", file=sys.stderr, flush=True)

    def _tick(self) -> None:
        while not self._done.wait(0.1):
            with self._lock:
                if self._stage:
                    self._last_line.show(self._stage, self._start)
