"""Allocation, views and copies."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core
from . import _private
from ._errors import check_memory
from ._private import NAME, implement
from .vulkan import check_device

aten = torch.ops.aten

_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}
_VIEWS = (
    *(aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default),
    *(aten.view_as_real.default, aten.view_as_complex.default, aten.is_set_to.default),
    *(aten.set_.source_Storage, aten.set_.source_Tensor, aten.set_.source_Storage_storage_offset),
)
_set = _private.cpu_kernel(aten.set_.source_Storage_storage_offset)


def _span(size: Sequence[int], stride: Sequence[int]) -> int:
    """The elements from the first to the last."""
    return 0 if 0 in size else 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True))


def _strides(size: Sequence[int], memory_format: Any = None) -> Sequence[int]:
    if memory_format not in (None, torch.contiguous_format):
        return tuple(torch.empty(size, device="meta", memory_format=memory_format).stride())
    return [math.prod(n or 1 for n in size[axis + 1 :]) for axis in range(len(size))]


def new_storage(size: int) -> Any:
    return empty_strided([size], [1], torch.uint8).untyped_storage()


def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    dtype: Any = None,
    layout: Any = None,
    device: Any = None,
    **_: Any,
) -> Any:
    if device is not None and device.index:
        check_device(device)
    if len(size) != len(stride) or min((*size, *stride), default=0) < 0:
        raise _core.Error(f"there is no tensor with the sizes {size} and the strides {stride}")
    dtype = dtype or torch.get_default_dtype()
    size_in_bytes = _span(size, stride) * dtype.itemsize
    if dtype not in _DTYPES:
        return _set(_private.bare_tensor(dtype), new_storage(size_in_bytes), 0, size, stride)
    try:
        return _core.allocate(dtype, size, stride, min(size_in_bytes, 2**62))
    except _core.Error as error:
        check_memory(error)
        raise


def _empty(size: Sequence[int], memory_format: Any = None, **options: Any) -> Any:
    return empty_strided(size, _strides(size, memory_format), **options)


def _resize(tensor: Any, size: Sequence[int], memory_format: Any = None) -> Any:
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    stride = _strides(size, memory_format)
    storage = tensor.untyped_storage()
    needed = (tensor.storage_offset() + _span(size, stride)) * tensor.itemsize
    if needed > storage.nbytes():
        old, storage = storage, new_storage(needed)
        if old.nbytes():
            storage[: old.nbytes()].copy_(old)
    return _set(tensor, storage, tensor.storage_offset(), size, stride)


def _is_plain(tensor: Any) -> bool:
    return tensor.dtype in _DTYPES and not tensor.is_neg()


def _host_twin(tensor: Any, reads: bool) -> Any:
    """A CPU tensor with the same strides and meaning."""
    twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    if reads and tensor.numel():
        _core.read_bytes(tensor.data_ptr(), twin.data_ptr(), twin.untyped_storage().nbytes())
    _private.set_conj(twin, tensor.is_conj())
    _private.set_neg(twin, tensor.is_neg())
    return twin


def _has_gaps(tensor: Any) -> bool:
    return not tensor.is_contiguous() and _span(tensor.shape, tensor.stride()) > tensor.numel()


def to_host(tensor: Any) -> Any:
    if _has_gaps(tensor) and _is_plain(tensor) and tensor.dim() <= 8:
        tensor = tensor.contiguous()
    return _host_twin(tensor, reads=True)


def _copy_through_host(target: Any, source: Any) -> None:
    source = (
        source if source.is_cpu else to_host(source) if source.device.type == NAME else source.cpu()
    )
    alike = (source.dtype, source.shape, source.stride()) == (
        target.dtype,
        target.shape,
        target.stride(),
    )
    if _has_gaps(target) or not (alike and _is_plain(source) and _is_plain(target)):
        source = _host_twin(target, reads=_has_gaps(target)).copy_(source)
    _core.write_bytes(
        target.data_ptr(), source.data_ptr(), _span(target.shape, target.stride()) * target.itemsize
    )


def _copy_otherwise(error: _core.Error | None, target: Any, source: Any) -> Any:
    if error is not None and not isinstance(error, _core.UnsupportedError):
        check_memory(error)
        raise error
    _copy_through_host(target, source)
    return target


_copy_on_device = _core.Kernel("aten.copy_.default", "self", -1, _copy_otherwise)


def _copy_from(source: Any, target: Any, non_blocking: bool = False) -> Any:
    if target.device.type != NAME:
        return target.copy_(to_host(source))
    if target.numel() == 0:
        return target
    if not (_is_plain(source) and _is_plain(target)):
        _copy_through_host(target, source)
    elif source.is_cpu and _has_gaps(target):
        _copy_on_device(target, source.to(target.device, target.dtype))
    else:
        _copy_on_device(target, source)
    return target


def _to_copy_slowly(
    error: _core.Error | None,
    tensor: Any,
    non_blocking: bool = False,
    pin_memory: Any = None,
    **options: Any,
) -> Any:
    return torch.empty_like(tensor, **options).copy_(tensor)


_convert = _core.Kernel("aten._to_copy.default", "T", -1, _to_copy_slowly)


def _to_copy(tensor: Any, **options: Any) -> Any:
    device = options.get("device")
    stays = device is None or (device.type == NAME and not device.index)
    plain = options.get("memory_format") in (None, torch.preserve_format, torch.contiguous_format)
    if stays and plain and tensor.is_contiguous() and not (tensor.is_cpu or tensor.is_neg()):
        return _convert(tensor, dtype=options.get("dtype"))
    return _to_copy_slowly(None, tensor, **options)


def _clone(tensor: Any, memory_format: Any = None) -> Any:
    return _to_copy(tensor, memory_format=memory_format)


def register() -> None:
    implement(aten.empty_strided.default, empty_strided)
    implement(aten.empty.memory_format, _empty)
    implement(aten.resize_.default, _resize)
    implement(aten.set_.default, lambda tensor: _set(tensor, new_storage(0), 0, [0], [1]))
    implement(aten._copy_from.default, _copy_from)
    # These keys would resolve a lazy conjugation by a copy, and so come here again.
    for key in ("Conjugate", "Negative"):
        implement(aten._copy_from.default, torch.library.fallthrough_kernel, key)
    implement(aten._to_copy.default, _to_copy)
    implement(aten.clone.default, _clone)
    implement(aten._local_scalar_dense.default, lambda tensor: to_host(tensor).item())
    implement(aten.record_stream.default, lambda tensor, stream: None)
    for op in _VIEWS:
        implement(op, _private.cpu_kernel(op))
    # Module.to keeps its parameters, and so their ties, only if this says yes.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        implement(
            aten._has_compatible_shallow_copy_type.default,
            lambda a, b: not (a.is_meta or b.is_meta),
            key,
        )
    # Pinning goes to the accelerator, which this device now is. Its uploads need none.
    implement(aten._pin_memory.default, lambda tensor, device=None: tensor.clone(), "CPU")
