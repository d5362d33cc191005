"""The core's errors as those that PyTorch's users catch, and the warning about work on the CPU."""

import functools
import os
import warnings
from typing import Any

import torch

from .._core import Error, UnsupportedError
from ._private import NAME

warned: set[Any] = set()


def check_memory(error: Error) -> None:
    if error.out_of_memory:
        raise torch.OutOfMemoryError(f"vulkan is out of memory: {error}") from None


def announce(op: Any, reason: object) -> None:
    """Comes before any work that takes tensors from the device to the CPU and back."""
    because = f" ({reason})" if reason else ""
    if os.environ.get("PUMICE_STRICT", "0") not in ("", "0"):
        raise UnsupportedError(f"{op} cannot run on {NAME}{because}, and PUMICE_STRICT is set")
    if op not in warned:
        warnings.warn(f"{op} cannot run on {NAME}{because}, so it runs on the CPU", stacklevel=2)
        warned.add(op)


@functools.cache
def _also_ours(kind: type) -> type[Exception]:
    if issubclass(Error, kind):
        return Error
    return type(kind.__name__, (Error, kind), {"__reduce__": lambda error: (kind, error.args)})


def like_pytorchs(theirs: Exception, ours: Exception) -> Exception:
    """A `pumice.Error` with the type and the words of PyTorch's exception."""
    kind: type = type(theirs)
    error = _also_ours(kind)(str(theirs))
    error.__cause__ = ours
    return error
