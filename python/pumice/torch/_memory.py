"""Allocation, views, and copies to the host."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core
from .._fx import span
from .._untraced import untraced
from . import _private
from ._devices import index_of
from ._errors import check_memory
from ._private import implement

aten = torch.ops.aten

MOST_DIMENSIONS = 8
DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128),
}
_VIEWS = (
    aten.unfold.default,
    *(aten.view_as_real.default, aten.view_as_complex.default, aten.is_set_to.default),
    *(aten.set_.source_Storage, aten.set_.source_Tensor),
)
_set = _private.cpu_kernel(aten.set_.source_Storage_storage_offset)


def _strides(size: Sequence[int], memory_format: Any = None) -> Sequence[int]:
    if memory_format not in (None, torch.contiguous_format):
        return tuple(torch.empty(size, device="meta", memory_format=memory_format).stride())
    return [math.prod(n or 1 for n in size[axis + 1 :]) for axis in range(len(size))]


def new_storage(size: int, device: Any) -> Any:
    return empty_strided([size], [1], torch.uint8, device=device).untyped_storage()


def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    **_: Any,
) -> Any:
    if len(size) != len(stride) or min((*size, *stride), default=0) < 0:
        raise _core.Error(f"there is no tensor with the sizes {size} and the strides {stride}")
    dtype = dtype or torch.get_default_dtype()
    size_in_bytes = span(size, stride) * dtype.itemsize
    if dtype not in DTYPES:
        if index_of(device) != 0:
            raise _core.UnsupportedError(f"only vulkan:0 holds tensors of {dtype}")
        return _set(
            _private.bare_tensor(dtype), new_storage(size_in_bytes, device), 0, size, stride
        )
    try:
        return _core.allocate(index_of(device), dtype, size, stride, min(size_in_bytes, 2**62))
    except _core.Error as error:
        check_memory(error)
        raise


def _empty(size: Sequence[int], memory_format: Any = None, **options: Any) -> Any:
    return empty_strided(size, _strides(size, memory_format), **options)


def as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _grown(storage: Any, size: int) -> Any:
    if not storage.nbytes():
        return new_storage(size, storage.device)
    try:
        return _core.grow(storage.data_ptr(), min(size, 2**62)).untyped_storage()
    except _core.Error as error:
        check_memory(error)
        raise


def _set_growing(
    tensor: Any, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int] = ()
) -> Any:
    stride = stride or _strides(size)
    if len(size) != len(stride) or min((offset, *size, *stride)) < 0:
        raise _core.Error(f"there is no tensor with the sizes {size} and the strides {stride}")
    if storage.device != tensor.device:
        raise _core.Error(f"a tensor on {tensor.device} cannot have a storage on {storage.device}")
    needed = (offset + span(size, stride)) * tensor.itemsize
    if 0 not in size and needed > storage.nbytes():
        storage = _grown(storage, needed)
    return _set(tensor, storage, offset, size, stride)


def _resize(tensor: Any, size: Sequence[int], memory_format: Any = None) -> Any:
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    stride = _strides(size, memory_format)
    return _set_growing(tensor, tensor.untyped_storage(), tensor.storage_offset(), size, stride)


def resize_like(out: Any, result: Any) -> Any:
    """An `out=` argument of another shape takes the result's strides too."""
    if out.shape == result.shape:
        return out
    if out.numel():
        warnings.warn(
            f"An output with one or more elements was resized since it had shape {list(out.shape)}"
            f", which does not match the required output shape {list(result.shape)}",
            stacklevel=2,
        )
    storage, offset = out.untyped_storage(), out.storage_offset()
    return _set_growing(out, storage, offset, result.shape, result.stride())


def host_twin(tensor: Any) -> Any:
    """An empty CPU tensor with the same strides and meaning."""
    twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    _private.set_conj(twin, tensor.is_conj())
    _private.set_neg(twin, tensor.is_neg())
    return twin


def has_gaps(tensor: Any) -> bool:
    if tensor.is_contiguous():
        return False
    covered = 1
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step > covered:
            return True
        covered += (size - 1) * step
    return False


def read(tensor: Any) -> Any:
    """A CPU tensor with all the memory that `tensor` spans."""
    twin = host_twin(tensor)
    if tensor.numel():
        _core.read_bytes(tensor.data_ptr(), twin.data_ptr(), twin.untyped_storage().nbytes(), False)
    return twin


def to_host(tensor: Any) -> Any:
    compacts = (
        has_gaps(tensor)
        and tensor.dtype in DTYPES
        and tensor.dim() + tensor.is_complex() <= MOST_DIMENSIONS
    )
    return read(tensor.clone() if compacts else tensor)


def _item(tensor: Any) -> Any:
    number = _core.read_item(tensor)
    return read(tensor).item() if number is None else number


def register() -> None:
    implement(aten.empty_strided.default, _core.Allocator(untraced(empty_strided)))
    implement(aten.empty.memory_format, _core.Allocator(untraced(_empty)))
    implement(aten.resize_.default, _resize)
    implement(
        aten.set_.default, lambda tensor: _set(tensor, new_storage(0, tensor.device), 0, [0], [1])
    )
    implement(aten.set_.source_Storage_storage_offset, _set_growing)
    implement(aten._local_scalar_dense.default, _item)
    implement(aten.record_stream.default, lambda tensor, stream: None)
    for op in (aten.as_strided.default, aten.view.default, aten._reshape_alias.default):
        slow = _private.cpu_kernel(op)
        implement(op, _core.Viewer(_private.reinterpret, torch.is_inference_mode_enabled, slow))
    for op in _VIEWS:
        implement(op, _private.cpu_kernel(op))
    # Module.to keeps its parameters, and so their ties, only if this says yes.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        implement(
            aten._has_compatible_shallow_copy_type.default,
            lambda a, b: not (a.is_meta or b.is_meta),
            key,
        )
