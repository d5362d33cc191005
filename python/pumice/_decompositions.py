"""What `torch.compile` puts in the place of the operators that the core lacks."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from . import _fx
from ._determinants import DETERMINANTS, as_factored

aten = torch.ops.aten
prims = torch.ops.prims

Steps = Callable[..., Any]


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    """Only the mask is random, so only that is saved where a checkpoint recomputes the rest."""
    if train is False:
        return NotImplemented
    kept = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


def _determinant(op: Any, a: Any) -> Any:
    factored = as_factored(op, a)
    return NotImplemented if factored is a or factored.is_contiguous() else op(factored)


def _overloads(prefix: str) -> Iterator[Any]:
    for full in torch._C._dispatch_get_all_op_names():
        if full.startswith(prefix):
            namespace, _, rest = full.partition("::")
            name, _, overload = rest.partition(".")
            yield getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def _fma(a: Any, b: Any, c: Any) -> Any:
    dtype = torch.result_type(a * b, c)
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    a, b, c = (x.to(wide) if torch.is_tensor(x) else x for x in (a, b, c))
    return (a * b + c).to(dtype)


def _normal(shape: Any, *, mean: Any, std: Any, dtype: Any, device: Any, **_: Any) -> Any:
    return torch.randn(shape, dtype=dtype, device=device) * std + mean


def _uniform(shape: Any, *, low: Any, high: Any, dtype: Any, device: Any, **_: Any) -> Any:
    return aten.uniform(torch.empty(shape, dtype=dtype, device=device), low, high)


def _primitives() -> dict[Any, Steps]:
    """Each has a form in ATen's operators. Those that write in place get another."""
    importlib.import_module("torch._inductor.inductor_prims")
    table = {op: op.impl_aten for op in _overloads("prims::") if hasattr(op, "impl_aten")}
    return table | {
        prims.collapse.default: lambda x, start, end: x.flatten(start, end).clone(),
        prims.convert_element_type.default: lambda x, dtype: aten._to_copy(x, dtype=dtype),
        prims.copy_strided.default: lambda x, stride: aten.copy(
            x.new_empty_strided(x.shape, stride), x
        ),
        prims.fma.default: _fma,
        prims.normal.default: _normal,
        prims.uniform.default: _uniform,
        prims.view_of.default: aten.alias,
    }


_SINGLES: dict[str, Steps] = {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "powsum": lambda x, order=2, dtype=None: (x.to(dtype or x.dtype).abs() ** order).sum(),
    "zero": torch.zeros_like,
}


def _one_by_one(op: Any) -> Steps:
    name = op._schema.name.removeprefix("aten::_foreach_")
    single = _SINGLES.get(name) or getattr(torch, name)

    def steps(*args: Any, **kwargs: Any) -> list[Any]:
        count = next(len(x) for x in args if isinstance(x, (list, tuple)))
        columns = [x if isinstance(x, (list, tuple)) else [x] * count for x in args]
        return [single(*(column[i] for column in columns), **kwargs) for i in range(count)]

    return steps


@functools.cache
def table() -> dict[Any, Steps]:
    extra = [
        aten.native_batch_norm,
        aten._native_batch_norm_legit,
        aten.reflection_pad2d_backward,
        aten.upsample_nearest2d_backward,
    ]
    known = dict(core_aten_decompositions()) | get_decompositions(extra)
    missing = {op: function for op, function in known.items() if not _fx.is_supported(op)}
    lists = {
        op: _one_by_one(op) for op in _overloads("aten::_foreach_") if not op._schema.is_mutable
    }
    own = {op: functools.partial(_determinant, op) for op in DETERMINANTS}
    return missing | lists | _primitives() | own | {aten.native_dropout.default: _dropout}
