"""An operator on the CPU, between copies."""

from collections.abc import Callable
from typing import Any

import torch

from .._core import Error, UnsupportedError
from ._errors import announce, check_memory, like_pytorchs
from ._memory import has_gaps, read, resize_like
from ._private import NAME, schema_of, tree_map
from ._random import with_generator


class Twins:
    """A copy on the CPU of each tensor that is on the device."""

    def __init__(self) -> None:
        self._pairs: dict[int, tuple[Any, Any]] = {}
        self._device: Any = NAME

    def down(self, value: Any) -> Any:
        if isinstance(value, torch.device) and value.type == NAME:
            self._device = value
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor) or value.device.type != NAME:
            return value
        if id(value) not in self._pairs:
            self._device = value.device
            self._pairs[id(value)] = (value, read(value))
        return self._pairs[id(value)][1]

    def write_back(self, value: Any) -> None:
        if id(value) in self._pairs:
            twin = self._pairs[id(value)][1]
            resize_like(value, twin).copy_(twin)

    def up(self, result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        originals = (value for value, twin in self._pairs.values() if twin is result)
        if (original := next(originals, None)) is not None:
            return original
        if result.layout == torch.strided and has_gaps(result):
            return result.new_empty_strided(
                result.shape, result.stride(), device=self._device
            ).copy_(result)
        return result.to(self._device)


def run_on_cpu(op: Any, args: Any, kwargs: dict[str, Any], reason: object = None) -> Any:
    if op.is_view or torch.Tag.inplace_view in op.tags:
        raise UnsupportedError(f"{op} cannot run on {NAME}, and a copy on the CPU would not alias")
    announce(op, reason)
    twins = Twins()
    host_args, host_kwargs = with_generator(op, *tree_map(twins.down, (args, kwargs)))
    results = op(*host_args, **host_kwargs)
    for position, argument in enumerate(schema_of(op).arguments):
        # Batch norms write to their statistics without saying so.
        if (argument.alias_info and argument.alias_info.is_write) or argument.name.startswith(
            "running_"
        ):
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            tree_map(twins.write_back, given)
    return tree_map(twins.up, results)


def explained(error: Exception, op: Any, args: Any, kwargs: dict[str, Any]) -> Exception:
    """What to raise for a call that has failed. Scripts catch the CPU's type of exception."""
    if isinstance(error, (UnsupportedError, torch.OutOfMemoryError, Warning)):
        return error
    if isinstance(error, Error):
        check_memory(error)
    twins = Twins()

    def copied(value: Any) -> Any:
        if isinstance(value, torch.Generator):
            return torch.Generator()
        return value.clone() if torch.is_tensor(value) and value.is_cpu else twins.down(value)

    host_args, host_kwargs = tree_map(copied, (args, kwargs))
    try:
        with torch.random.fork_rng(devices=[]):
            op(*host_args, **host_kwargs)
    except Exception as theirs:
        return like_pytorchs(theirs, error)
    return error


def explaining(op: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return kernel(*args, **kwargs)
        except Exception as error:
            raise explained(error, op, args, kwargs)  # noqa: B904

    return run
