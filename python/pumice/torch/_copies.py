"""Copies and conversions that end on the device."""

import functools
from typing import Any

import torch

from .. import _core
from . import _private
from ._errors import announce, check_memory
from ._memory import DTYPES, MOST_DIMENSIONS, has_gaps, host_twin, read, span, to_host
from ._private import NAME, implement
from ._strides import like_first

aten = torch.ops.aten

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _flags(tensor: Any) -> tuple[bool, bool]:
    return tensor.is_conj(), tensor.is_neg()


def _write(target: Any, source: Any) -> None:
    """From the CPU. What lies in gaps is read first, so that it stays as it is."""
    kinds = [(x.dtype, x.shape, x.stride(), _flags(x)) for x in (target, source)]
    if has_gaps(target):
        source = read(target).copy_(source)
    elif kinds[0] != kinds[1] or 0 in target.stride():
        source = host_twin(target).copy_(source)
    size = span(target.shape, target.stride()) * target.itemsize
    _core.write_bytes(target.data_ptr(), source.data_ptr(), size)


def _copy_through_host(target: Any, source: Any, reason: object) -> Any:
    announce(aten.copy_.default, reason)
    _write(target, read(source))
    return target


def _copy_otherwise(error: _core.Error | None, target: Any, source: Any) -> Any:
    if error is not None and not isinstance(error, _core.UnsupportedError):
        check_memory(error)
        raise error
    if source.dtype == target.dtype != _INTEGERS[source.itemsize]:
        bits = _INTEGERS[source.itemsize]
        return _copy_plain(target.view(bits), source.view(bits))
    return _copy_through_host(target, source, error or f"from {source.dtype} to {target.dtype}")


_copy_plain = _core.Kernel(
    "aten.copy_.default", "self", -1, _copy_otherwise, refused_overlap=_core.Overlap.PARTIAL
)


def _as_stored(tensor: Any) -> Any:
    """The numbers in a tensor's memory, with a last axis for the parts of complex ones."""
    stored = aten.alias(tensor)
    _private.set_conj(stored, False)
    _private.set_neg(stored, False)
    return torch.view_as_real(stored) if stored.is_complex() else stored


def _copy_on_device(target: Any, source: Any) -> None:
    if not (target.is_complex() or source.is_complex() or target.is_neg() or source.is_neg()):
        _copy_plain(target, source)
    elif target.is_complex() != source.is_complex():
        _copy_through_host(target, source, f"from {source.dtype} to {target.dtype}")
    else:
        values = _as_stored(source)
        written = _as_stored(target)
        _copy_plain(written, values.neg() if target.is_neg() != source.is_neg() else values)
        if target.is_conj() != source.is_conj():
            written[..., 1].neg_()


def _copy_from(source: Any, target: Any, non_blocking: bool = False) -> Any:
    if target.device.type != NAME:
        return target.copy_(to_host(source))
    if target.numel() == 0:
        source.expand(target.shape)
    elif source.device.type == NAME:
        _copy_on_device(target, source)
    elif has_gaps(target) and target.dim() + target.is_complex() <= MOST_DIMENSIONS:
        _copy_on_device(target, source.to(target.device, target.dtype))
    else:
        _write(target, source.cpu())
    return target


def _to_copy_slowly(
    error: _core.Error | None,
    tensor: Any,
    non_blocking: bool = False,
    pin_memory: Any = None,
    **options: Any,
) -> Any:
    return torch.empty_like(tensor, **options).copy_(tensor)


_CONVERTERS = {
    form: _core.Kernel(
        "aten._to_copy.default",
        "T",
        -1,
        functools.partial(_to_copy_slowly, memory_format=form),
        strides=None if form == torch.contiguous_format else like_first,
    )
    for form in (None, torch.preserve_format, torch.contiguous_format)
}


def _to_copy(tensor: Any, **options: Any) -> Any:
    device = options.get("device")
    stays = device is None or (device.type == NAME and not device.index)
    convert = _CONVERTERS.get(options.get("memory_format"))
    dtype = options.get("dtype") or tensor.dtype
    if convert and stays and dtype in DTYPES and not (tensor.is_cpu or tensor.is_neg()):
        return convert(tensor, dtype=dtype)
    return _to_copy_slowly(None, tensor, **options)


def _clone(tensor: Any, memory_format: Any = None) -> Any:
    return _to_copy(tensor, memory_format=memory_format)


def register() -> None:
    implement(aten._copy_from.default, _copy_from)
    # These keys would resolve a lazy conjugation by a copy, and so come here again.
    for key in ("Conjugate", "Negative"):
        implement(aten._copy_from.default, torch.library.fallthrough_kernel, key)
    implement(aten._to_copy.default, _to_copy)
    implement(aten.clone.default, _clone)
