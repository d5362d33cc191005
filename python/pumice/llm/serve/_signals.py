"""Ending the process when it is asked to, whatever it is doing."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_TO_EXIT = 4


def exit_soon() -> None:
    """A last resort. A thread may be compiling a shader, and libraries can swallow an interrupt."""
    timer = threading.Timer(_SECONDS_TO_EXIT, os._exit, [0])
    timer.daemon = True
    timer.start()


@contextmanager
def until_signal() -> Iterator[None]:
    """Ctrl-C or SIGTERM ends the block quietly, whatever error the interrupt turns into."""
    is_signalled = False

    def interrupt(*_: object) -> None:
        nonlocal is_signalled
        is_signalled = True
        exit_soon()
        raise KeyboardInterrupt

    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), interrupt)
    try:
        yield
    except BaseException:
        if not is_signalled:
            raise
