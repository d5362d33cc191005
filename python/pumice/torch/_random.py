"""Random operators take the key of their numbers from a generator on the CPU."""

import contextvars
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from ._private import NAME, schema_of


class Generator(torch.Generator):
    """What `torch.Generator("vulkan")` gives."""

    device = property(lambda _: torch.device(NAME))

    def clone_state(self) -> Any:
        return Generator().set_state(self.get_state())

    def __reduce__(self) -> Any:
        return torch.Generator, (self.device,), super().__reduce__()[2]


default_generator = Generator()
default_generator.manual_seed(torch.initial_seed())

_current: contextvars.ContextVar[Any] = contextvars.ContextVar(NAME, default=default_generator)


def seeded(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def draw(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
        key = torch.randint(2**31, (2,), generator=generator or _current.get(), device="cpu")
        _core.draw_from(*key.tolist())
        try:
            return kernel(*args, **kwargs)
        finally:
            _core.stop_drawing()

    return draw


def _split(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The call's generator, or None if the operator takes none; and the other arguments."""
    names = [argument.name for argument in schema_of(op).arguments]
    if "generator" not in names:
        return None, args, kwargs
    position = names.index("generator")
    named = dict(zip(names[position:], args[position:], strict=False)) | kwargs
    return named.pop("generator", None) or _current.get(), args[:position], named


def with_generator(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments with which the CPU follows the device's seed."""
    generator, args, kwargs = _split(op, args, kwargs)
    return args, kwargs if generator is None else kwargs | {"generator": generator}


def passing_generator(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Decompositions drop a generator, or refuse it, so their steps find it here."""

    def run(*args: Any, **kwargs: Any) -> Any:
        generator, args, kwargs = _split(op, args, kwargs)
        token = _current.set(generator or _current.get())
        try:
            return decomposition(*args, **kwargs)
        finally:
            _current.reset(token)

    return run if torch.Tag.nondeterministic_seeded in op.tags else decomposition
