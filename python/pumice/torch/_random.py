"""Random operators take the key of their numbers from a generator on the CPU."""

import contextvars
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._untraced import untraced
from ._private import NAME, schema_of


class Generator(torch.Generator):
    """What `torch.Generator("vulkan")` gives."""

    device = property(lambda _: torch.device(NAME))

    def clone_state(self) -> Any:
        return Generator().set_state(self.get_state())

    def __reduce__(self) -> Any:
        return torch.Generator, (self.device,), super().__reduce__()[2]


_defaults: dict[int, Any] = {}
_unused = Generator().manual_seed(torch.initial_seed())  # as any device's is before its first use
_current: contextvars.ContextVar[Any] = contextvars.ContextVar(NAME, default=None)


def generator_of(index: int) -> Any:
    return _defaults.get(index) or _defaults.setdefault(index, _unused.clone_state())


@untraced
def seed_devices(seed: int) -> None:
    for generator in (_unused, *_defaults.values()):
        generator.manual_seed(seed)


def _generator_for(args: Any) -> Any:
    if (given := _current.get()) is not None:
        return given
    indices = (x.get_device() for x in args if isinstance(x, torch.Tensor) and not x.is_cpu)
    return generator_of(next(indices, _core.current_index()))


def seeded(kernel: Callable[..., Any], position: int | None = None) -> Callable[..., Any]:
    """`position` is that of the generator, where it need not be given by name."""

    def draw(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
        if position is not None and len(args) > position:
            generator, args = args[position], args[:position]
        key = torch.randint(2**31, (2,), generator=generator or _generator_for(args), device="cpu")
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
    return named.pop("generator", None) or _generator_for(args), args[:position], named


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
