"""Sends each ATen call through the eager operators of the C++ library."""

import contextlib
import functools
import itertools
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import pumice
from pumice import _core

# Pairs of backing and packing, numbered as in <pumice/layout.h>.
LAYOUTS = {
    "buffer": list(itertools.product([0], range(3))),
    "texture": list(itertools.product([1, 2], range(3))),
}


@functools.cache
def _decompositions() -> Any:
    return torch.export.default_decompositions().materialize()


def upload(tensor: Any, layout: tuple[int, int]) -> pumice.Tensor:
    return _core.to_layout(pumice.asarray(tensor), layout)


def download(tensor: pumice.Tensor) -> Any:
    return torch.from_numpy(tensor.numpy()).to(getattr(torch, tensor.dtype))


class OnGpu(TorchDispatchMode):  # type: ignore[misc]
    """Tensors stay on the CPU between calls, and go up in one layout after the other."""

    def __init__(self, backing: str) -> None:
        super().__init__()
        self.layouts = itertools.cycle(LAYOUTS[backing])

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided or value.is_complex():
                raise pumice.UnsupportedError("the tensor is sparse or complex")
            with contextlib.suppress(pumice.UnsupportedError):  # too large for a texture
                return upload(value, next(self.layouts))
            return pumice.asarray(value)
        if isinstance(value, complex):
            raise pumice.UnsupportedError("the number is complex")
        return value

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        names = [argument.name for argument in op._schema.arguments]
        known = _core.supports(str(op), names)
        # These speak of PyTorch's own memory.
        about_memory = torch.Tag.inplace_view in op.tags or "strided" in op.name()
        if about_memory or (op.is_view and not known):
            return op(*args, **kwargs)
        if not known:
            decomposition = _decompositions().get(op, op.decompose)
            with self:
                result = decomposition(*args, **kwargs)
            if result is NotImplemented:
                raise pumice.UnsupportedError(str(op))
            return result

        given = dict(zip(names, args, strict=False)) | kwargs
        on_gpu = pytree.tree_map(self._argument, given)
        results = [download(result) for result in _core.call(str(op), [], on_gpu)]
        # PyTorch's own results give the structure and the strides, and are then overwritten.
        theirs, spec = pytree.tree_flatten(op(*args, **kwargs))
        if op.is_view:
            torch.testing.assert_close(results, theirs, rtol=0, atol=0, equal_nan=True)
            return pytree.tree_unflatten(theirs, spec)
        for argument in op._schema.arguments:
            written = argument.alias_info and argument.alias_info.is_write
            if (written or argument.name.startswith("running_")) and given[
                argument.name
            ] is not None:
                given[argument.name].copy_(download(on_gpu[argument.name]))
        ours = iter(results)
        return pytree.tree_unflatten([_filled(old, ours) for old in theirs], spec)


def _filled(old: Any, results: Any) -> Any:
    if old is None:
        return None
    new = next(results)
    if not isinstance(old, torch.Tensor):
        return type(old)(new.item())
    fits = (old.shape, old.dtype) == (new.shape, new.dtype) and 0 not in old.stride()
    return old.copy_(new) if fits else new


def eager_program(batch: Any, backing: str) -> Any:
    def program(*inputs: Any) -> Any:
        with OnGpu(backing):
            return batch(*inputs)

    return program
