"""What the adapters share."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .. import vulkan
from .._private import NAME


def default_device() -> Any:
    """The current one, or that of this rank where a launcher has started several."""
    rank = int(os.environ.get("LOCAL_RANK", -1))
    return torch.device(NAME, vulkan.current_device() if rank < 0 else rank % vulkan.device_count())


def is_ours(device: Any) -> bool:
    return str(device).partition(":")[0] == NAME


def _generator_file(folder: Any, rank: int) -> Path:
    return Path(folder, f"rng_state_{NAME}_{rank}.pth")


def save_generator(folder: Any, rank: int, device: Any = None) -> None:
    torch.save(vulkan.get_rng_state(device), _generator_file(folder, rank))


def load_generator(folder: Any, rank: int, device: Any = None) -> None:
    """A checkpoint from another device has none."""
    if (file := _generator_file(folder, rank)).exists():
        vulkan.set_rng_state(torch.load(file, weights_only=True), device)


def rebind(name: str, old: Any, new: Any) -> None:
    """In every module that has imported it so far."""
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get(name) is old:
            vars(module)[name] = new


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Puts the decorated function in the place of a module's function, or a class's method or
    property. It gets the old one and then the arguments, on a machine that has a device."""
    held = inspect.getattr_static(owner, name)
    kinds = {property: "fget", functools.cached_property: "func", staticmethod: "__func__"}
    kind = next((kind for kind in kinds if isinstance(held, kind)), None)
    usual = getattr(held, kinds[kind]) if kind else held

    def replace(ours: Callable[..., Any]) -> None:
        @functools.wraps(usual)
        def function(*args: Any, **kwargs: Any) -> Any:
            return ours(usual, *args, **kwargs) if vulkan.is_available() else usual(*args, **kwargs)

        if isinstance(owner, ModuleType):
            rebind(name, usual, function)
        elif kind is functools.cached_property:
            held.func = function
        else:
            setattr(owner, name, kind(function) if kind else function)

    return replace
