"""Random operators take the key of their numbers from a generator on the CPU."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .vulkan import default_generator


def seeded(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def draw(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
        key = torch.randint(2**31, (2,), generator=generator or default_generator, device="cpu")
        _core.draw_from(*key.tolist())
        try:
            return kernel(*args, **kwargs)
        finally:
            _core.stop_drawing()

    return draw
