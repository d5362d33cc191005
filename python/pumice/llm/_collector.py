"""Importing `transformers` and tracing make millions of objects, and little garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # This makes them old, without a look at any.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
