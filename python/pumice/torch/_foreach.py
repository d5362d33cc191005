"""The `_foreach_` operators, whose calls on single tensors share their dispatches."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from . import _private
from ._copies import copy_plain
from ._kernels import own_kernel

aten = torch.ops.aten

_RENAMED = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}
# The overload for single tensors, where the last list has numbers and where it has tensors.
_OVERLOADS = {
    **dict.fromkeys(("add", "sub", "mul", "div"), ("Tensor", "Tensor")),
    **dict.fromkeys(("clamp_min", "clamp_max"), ("default", "Tensor")),
    "lerp": ("Scalar", "Tensor"),
    "pow": ("Tensor_Scalar", "Tensor_Tensor"),
}


def _single_kernel(op: Any) -> Any:
    name = _private.name_of(op).removeprefix("_foreach_")
    family = _RENAMED.get(name.removesuffix("_"), name.removesuffix("_"))
    if family == "copy":
        return copy_plain if name == "copy_" else None
    overloads = _OVERLOADS.get(family, ("default", "default"))
    overload = overloads[_private.schema_of(op).overload_name == "List"]
    if name == "pow_":
        overload = overload.removeprefix("Tensor_")
    single = getattr(getattr(aten, family + "_" * name.endswith("_"), None), overload, None)
    return single and own_kernel(single)


def _together(op: Any, single: _core.Kernel) -> Callable[..., Any]:
    one_by_one = _private.cpu_kernel(op)
    schema = _private.schema_of(op)
    is_norm = op is aten._foreach_norm.Scalar

    def run(*args: Any, **kwargs: Any) -> Any:
        count = len(args[0])
        given, named = args, kwargs
        if is_norm:
            given, named = args[:2], dict(zip(["dtype"], args[2:], strict=False))
        elif torch.is_tensor(last := args[-1]):
            is_list = schema.arguments[len(args) - 1].name == "scalars"
            if last.dim() != is_list or (is_list and not last.is_cpu):
                return one_by_one(*args, **kwargs)
            given = (
                *args[:-1],
                last.tolist() if is_list else last.to(args[0][0].device if count else last.device),
            )
        if count == 0 or any(isinstance(x, list) and len(x) != count for x in given):
            return one_by_one(*args, **kwargs)
        results = single.each(*given, **named)
        if (done := len(results)) < count:
            is_split = (isinstance(x, list) for x in given)
            rest = [x[done:] if next(is_split, False) else x for x in args]
            results += one_by_one(*rest, **kwargs) or ()
        return results if schema.returns else None

    return run


def register() -> None:
    for full in _private.operator_names():
        name, _, overload = full.removeprefix("aten::").partition(".")
        if name.startswith("_foreach_") and overload in (
            "",
            "Scalar",
            "ScalarList",
            "List",
            "Tensor",
        ):
            op = getattr(getattr(aten, name), overload or "default")
            if isinstance(single := _single_kernel(op), _core.Kernel):
                _private.implement(op, _together(op, single))
