"""NumPy arrays and torch tensors on their way to and from the core."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core

HostInput = tuple[NDArray[Any], str]

# NumPy works out `dtype.name` anew each time, which takes longer than the rest of a call.
_NAMES: dict[np.dtype[Any], str] = {}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_host(value: Any) -> HostInput:
    """Row-major elements in native byte order, copied only if need be, and their dtype."""
    if is_torch(value):
        return _from_torch(value)
    array = np.asarray(value, order="C")
    if array.dtype.kind not in "biuf":
        raise _core.Error(f"expected an array of real numbers, but got one of {array.dtype}")
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    name = _NAMES.get(array.dtype) or _NAMES.setdefault(array.dtype, array.dtype.name)
    return array, name


def _from_torch(tensor: Any) -> HostInput:
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        return to_host(tensor.detach().resolve_neg().view(torch.int16))[0], "bfloat16"
    try:
        array = tensor.numpy(force=True)
    except TypeError as error:
        raise _core.UnsupportedError(str(error)) from None
    return to_host(array)


def strides_of(value: Any) -> tuple[Sequence[int], int]:
    """The strides and the storage offset, in elements. No strides stand for row-major ones."""
    if is_torch(value):
        return value.stride(), value.storage_offset()
    if isinstance(value, np.ndarray):
        return [stride // value.itemsize for stride in value.strides], 0
    return (), 0


def zeros(sizes: list[int], dtype: str) -> HostInput:
    return np.zeros(sizes, "int16" if dtype == "bfloat16" else dtype), dtype


def to_torch(array: NDArray[Any], dtype: str) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor


def to_numpy(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """NumPy has no bfloat16, so that becomes float32."""
    if dtype != "bfloat16":
        return array
    wide = array.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def asarray(array: Any, device: int | str | None = None) -> _core.Tensor:
    """Copies a NumPy array or a torch tensor to the GPU. A `Tensor` is returned as it is."""
    if isinstance(array, _core.Tensor):
        return array
    return _core.upload(to_host(array), "" if device is None else str(device))
