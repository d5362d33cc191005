"""Writes under `torch.compile`, whose tracer puts a new tensor in the place of the written one.

Left alone, it may give that tensor other strides, and the base of some views other values.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch._ops import OpOverload
from torch._prims_common import is_contiguous_or_false
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.utils._pytree import tree_leaves, tree_map

from . import _core

aten = torch.ops.aten

Call = Callable[[Any, Any, Any], Any]

# The tracer rebuilds the base of these views with their gradient formulas, which zero and sum.
_LOSSY_VIEWS = (aten.expand.default, aten.unfold.default)
_MARK = "_pumice_lossy_view"


def _view(call: Call, op: Any, args: Any, kwargs: Any) -> Any:
    results = call(op, args, kwargs)
    if lossy := op if op in _LOSSY_VIEWS else getattr(args[0], _MARK, None):
        for view in tree_leaves(results):
            if view is not args[0]:
                setattr(view, _MARK, lossy)
    return results


def _written(op: Any, args: Any, kwargs: Any) -> list[tuple[Any, bool]]:
    """Each tensor that `op` writes to, and whether it is an `out=` argument."""
    arguments = op._schema.arguments
    given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    return [
        (x, argument.is_out)
        for argument in arguments
        if argument.alias_info and argument.alias_info.is_write
        for x in tree_leaves(given.get(argument.name))
        if torch.is_tensor(x) and x.layout == torch.strided
    ]


def _write(call: Call, op: Any, args: Any, kwargs: Any) -> Any:
    """Only `copy_` is sure to keep strides, so others write to a clone, which is copied back."""
    targets = {}
    for x, is_out in _written(op, args, kwargs):
        if view := getattr(x, _MARK, None):
            raise _core.UnsupportedError(f"PyTorch cannot trace {op} on a result of {view}")
        # An empty `out=` argument is resized, and has no strides to keep.
        is_empty = any(isinstance(size, int) and size == 0 for size in x.shape)
        if (
            op is not aten.copy_.default
            and not is_empty
            and (is_out or not is_contiguous_or_false(x))
        ):
            targets[id(x)] = x
    dense = {"memory_format": torch.contiguous_format}
    clones = {key: call(aten.clone.default, (x,), dense) for key, x in targets.items()}
    results = call(op, *tree_map(lambda x: clones.get(id(x), x), (args, kwargs)))
    copies = {
        id(clone): call(aten.copy_.default, (targets[key], clone), {})
        for key, clone in clones.items()
    }
    return tree_map(lambda x: copies.get(id(x), x), results)


def traced_exactly() -> AbstractContextManager[Any]:
    """Within this, a write keeps its target's strides, or raises UnsupportedError."""
    dispatch: Any = FunctionalTensorMode.__torch_dispatch__

    def method(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def call(op: Any, args: Any, kwargs: Any) -> Any:
            return dispatch(mode, op, types, args, kwargs or {})

        if isinstance(op, OpOverload) and op.is_view:
            return _view(call, op, args, kwargs)
        if (
            isinstance(op, OpOverload)
            and op._schema.is_mutable
            and torch.Tag.inplace_view not in op.tags
        ):
            return _write(call, op, args, kwargs or {})
        return call(op, args, kwargs)

    return mock.patch.object(FunctionalTensorMode, "__torch_dispatch__", method)
