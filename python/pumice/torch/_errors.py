"""The core's errors as those that PyTorch's users catch."""

import re

import torch

from .._core import Error

_NO_ROOM = re.compile(
    r"cannot allocate \d+ bytes|this device allocates at most|elements, and the limit"
)


def check_memory(error: Error) -> None:
    if _NO_ROOM.search(str(error)):
        raise torch.OutOfMemoryError(f"vulkan is out of memory: {error}") from None
