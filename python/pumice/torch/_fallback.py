"""An operator on the CPU, between copies."""

import os
import warnings
from typing import Any

import torch

from .._core import UnsupportedError
from ._memory import to_host
from ._private import NAME, schema_of, tree_map

_warned: set[Any] = set()


def _announce(op: Any, reason: object) -> None:
    because = f" ({reason})" if reason else ""
    if os.environ.get("PUMICE_STRICT", "0") not in ("", "0"):
        raise UnsupportedError(f"{op} cannot run on {NAME}{because}, and PUMICE_STRICT is set")
    if op not in _warned:
        _warned.add(op)
        warnings.warn(f"{op} cannot run on {NAME}{because}, so it runs on the CPU", stacklevel=2)


def run_on_cpu(op: Any, args: Any, kwargs: dict[str, Any], reason: object = None) -> Any:
    _announce(op, reason)
    twins: dict[int, tuple[Any, Any]] = {}

    def down(value: Any) -> Any:
        if isinstance(value, torch.device) and value.type == NAME:
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor) or value.device.type != NAME:
            return value
        if id(value) not in twins:
            twins[id(value)] = (value, to_host(value))
        return twins[id(value)][1]

    def write_back(value: Any) -> None:
        if id(value) in twins:
            twin = twins[id(value)][1]
            value.resize_(twin.shape).copy_(twin)

    def up(result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        originals = (value for value, twin in twins.values() if twin is result)
        original = next(originals, None)
        return result.to(NAME) if original is None else original

    host_args, host_kwargs = tree_map(down, (args, kwargs))
    results = op(*host_args, **host_kwargs)
    for position, argument in enumerate(schema_of(op).arguments):
        # Batch norms write to their statistics without saying so.
        if (argument.alias_info and argument.alias_info.is_write) or argument.name.startswith(
            "running_"
        ):
            tree_map(
                write_back, args[position] if position < len(args) else kwargs.get(argument.name)
            )
    return tree_map(up, results)
