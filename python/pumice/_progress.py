"""What slow work is doing, on standard error."""

import sys
import threading
import time
from typing import Self


class Progress:
    """Call it with the name of each stage. On a terminal the line counts the seconds."""

    def __init__(self) -> None:
        self._stage = ""
        self._start = 0.0
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._live = sys.stderr.isatty()

    def __enter__(self) -> Self:
        if self._live:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self("")

    def __call__(self, stage: str) -> None:
        with self._lock:
            if self._live and self._stage:
                self._show("\n")
            self._stage, self._start = stage, time.monotonic()
            if stage and not self._live:
                print(f"{stage}...", file=sys.stderr, flush=True)

    def _show(self, end: str) -> None:
        seconds = time.monotonic() - self._start
        print(f"\r{self._stage}... {seconds:.1f} s\x1b[K", end=end, file=sys.stderr, flush=True)

    def _tick(self) -> None:
        while not self._done.wait(0.1):
            with self._lock:
                if self._stage:
                    self._show("")
