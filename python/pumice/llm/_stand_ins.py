"""Random weights of any size that take no memory and little time, for running a lazy model.

All are views of one short vector. A matrix has strides of 1, so that its rows overlap. A matmul
folds the other operand's K elements to a few by adding them, and uses only so much of the matrix.
"""

import math
from typing import Any

import torch
from torch.nn import functional

from ._parameters import Slot, tensors_in
from ._weights import Lazy

_DEVIATION = 0.5
_FOLDED = 16
_EMBEDDING_GAIN = 0.1  # Lest a token's own embedding drown what the layers add to it.
_OFFSETS = 4099

_MATMULS = {torch.matmul, torch.mm, torch.bmm, torch.Tensor.matmul, torch.Tensor.__matmul__}


def _matmul(rows: Any, matrix: Any) -> Any:
    depth = rows.shape[-1]
    width = min(depth, _FOLDED)
    padded = functional.pad(rows, (0, -depth % width)) if depth % width else rows
    folded = padded.unflatten(-1, (-1, width)).sum(-2) / (_DEVIATION * math.sqrt(depth))
    return folded @ matrix[..., :width, :]


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    result = _matmul(input, weight.mT)
    return result if bias is None else result + bias


class _Matrix(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if function is functional.linear:
                return _linear(*args, **kwargs)
            if function is torch.addmm and not kwargs:
                return args[0] + _matmul(*args[1:])
            if function in _MATMULS and isinstance(args[1], cls):
                return _matmul(*args)
            result = function(*args, **kwargs)
            if function is functional.embedding:
                return result * _EMBEDDING_GAIN
            is_matrix = type(result) is torch.Tensor and result.dim() > 1
            return result.as_subclass(cls) if is_matrix and set(result.stride()) == {1} else result


def stand_ins(model: Any) -> dict[Slot, Any]:
    """Float32 tensors for all of a lazy model's. There are none for another model."""
    tensors = tensors_in(model)
    shapes = [tensor.shape for tensor in tensors.values() if isinstance(tensor, Lazy)]
    if not shapes:
        return {}
    length = max(map(sum, shapes)) + _OFFSETS
    generator = torch.Generator().manual_seed(0)
    pool = torch.randn(length, generator=generator, dtype=torch.float32) * _DEVIATION

    def stand_in(number: int, tensor: Any) -> Any:
        if not isinstance(tensor, Lazy):
            return tensor.float() if tensor.is_floating_point() else tensor
        if not tensor.is_floating_point():
            return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
        view = pool.as_strided(tensor.shape, [1] * tensor.dim(), number * 61 % _OFFSETS)
        return view.as_subclass(_Matrix) if view.dim() > 1 else view

    return {slot: stand_in(i, tensor) for i, (slot, tensor) in enumerate(tensors.items())}
