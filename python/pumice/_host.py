"""NumPy arrays and torch tensors on their way to and from the core."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core

HostInput = tuple[NDArray[Any], str]

# The types that NumPy lacks, and the integers that hold their bits.
_HELD_AS = {
    "bfloat16": "uint16",
    "float8_e4m3fn": "uint8",
    "float8_e5m2": "uint8",
    "complex32": "uint32",
}

# NumPy works out `dtype.name` anew each time, which takes longer than the rest of a call.
_NAMES: dict[np.dtype[Any], str] = {}
_TORCH_NAMES: dict[Any, str] = {}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def on_vulkan(value: Any) -> bool:
    return is_torch(value) and not value.is_cpu and value.device.type == "vulkan"


def device_option(values: Iterable[Any]) -> dict[str, str]:
    """The option `device` for the GPU of the first value that is on "vulkan", if one is."""
    found = next(filter(on_vulkan, values), None)
    if found is None or not found.device.index:
        return {}
    return {"device": str(_core.torch_devices()[found.device.index].index)}


def to_host(value: Any) -> HostInput:
    """Row-major elements in native byte order, copied only if need be, and their dtype."""
    if is_torch(value):
        return _from_torch(value)
    array = np.asarray(value, order="C")
    if array.dtype.kind not in "biufc":
        raise _core.Error(f"expected an array of numbers, but got one of {array.dtype}")
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    name = _NAMES.get(array.dtype) or _NAMES.setdefault(array.dtype, array.dtype.name)
    return array, name


def _from_torch(tensor: Any) -> HostInput:
    torch = sys.modules["torch"]
    name = _TORCH_NAMES.get(tensor.dtype) or _TORCH_NAMES.setdefault(
        tensor.dtype, str(tensor.dtype).removeprefix("torch.")
    )
    if name in _HELD_AS:
        return to_host(
            tensor.detach().resolve_conj().resolve_neg().view(getattr(torch, _HELD_AS[name]))
        )[0], name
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
    return np.zeros(sizes, _HELD_AS.get(dtype, dtype)), dtype


def to_torch(array: NDArray[Any], dtype: str) -> Any:
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(array)
    return tensor.view(getattr(torch, dtype)) if dtype in _HELD_AS else tensor


def to_numpy(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A type that NumPy lacks becomes float32 or complex64."""
    if dtype not in _HELD_AS:
        return array
    if dtype != "bfloat16":
        return _core.upload((array, dtype), "").numpy()
    wide = array.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def asarray(array: Any, device: int | str | None = None) -> _core.Tensor:
    """Copies a NumPy array or a torch tensor to the GPU. A `Tensor` is returned as it is."""
    if isinstance(array, _core.Tensor):
        return array
    if device is None and on_vulkan(array):
        return _core.copy_of(array.resolve_conj().resolve_neg())
    return _core.upload(to_host(array), "" if device is None else str(device))
