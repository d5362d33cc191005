"""Copies and conversions that end on the device."""

from typing import Any

import torch

from .. import _core
from .._fx import has_strides, span
from .._untraced import untraced
from . import _private
from ._errors import announce, check_memory
from ._memory import DTYPES, MOST_DIMENSIONS, has_gaps, host_twin, read, to_host
from ._pinned import empty_pinned, is_pinned
from ._private import NAME, implement
from ._strides import like_first

aten = torch.ops.aten

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _flags(tensor: Any) -> tuple[bool, bool]:
    return tensor.is_conj(), tensor.is_neg()


def _lie_alike(a: Any, b: Any) -> bool:
    """Whether a copy between them is one of bytes."""
    return (
        (a.dtype, a.shape, _flags(a)) == (b.dtype, b.shape, _flags(b))
        and has_strides(a, b.stride())
        and not has_gaps(a)
    )


def _write(target: Any, source: Any, non_blocking: bool = False) -> None:
    """From the CPU. What lies in gaps is read first, so that it stays as it is."""
    if not _lie_alike(target, source) or 0 in target.stride():
        if is_pinned(source):  # A copy may still be filling it.
            _core.synchronize()
        source = (read if has_gaps(target) else host_twin)(target).copy_(source)
    size = span(target.shape, target.stride()) * target.itemsize
    _core.write_bytes(target.data_ptr(), source.data_ptr(), size, non_blocking)


def _read(target: Any, source: Any, non_blocking: bool) -> Any:
    if _converts_on_device(target, source):
        source = torch.empty_like(target, device=source.device).copy_(source)
    if (
        not (target.is_cpu and target.numel() and _lie_alike(target, source))
        or 0 in target.stride()
    ):
        return target.copy_(to_host(source))
    size = span(target.shape, target.stride()) * target.itemsize
    _core.read_bytes(source.data_ptr(), target.data_ptr(), size, non_blocking)
    return target


def _converts_on_device(on_host: Any, on_device: Any) -> bool:
    """Whether a copy rearranges pinned memory, in a way that any GPU can."""
    return (
        is_pinned(on_host)
        and not _lie_alike(on_host, on_device)
        and {on_host.dtype, on_device.dtype} <= DTYPES - {torch.float64, torch.complex128}
        and on_host.dim() <= MOST_DIMENSIONS
        and not has_gaps(on_host)
    )


def _copy_through_host(target: Any, source: Any, reason: object) -> Any:
    announce(aten.copy_.default, reason)
    _write(target, read(source))
    return target


def _copy_otherwise(error: _core.Error | None, target: Any, source: Any) -> Any:
    if error is not None and not isinstance(error, _core.UnsupportedError):
        check_memory(error)
        raise error
    if source.dtype == target.dtype and source.is_complex():
        return copy_plain(torch.view_as_real(target), torch.view_as_real(source))
    if source.dtype == target.dtype != _INTEGERS[source.itemsize]:
        bits = _INTEGERS[source.itemsize]
        return copy_plain(target.view(bits), source.view(bits))
    return _copy_through_host(target, source, error or f"from {source.dtype} to {target.dtype}")


copy_plain = _core.Kernel(
    "aten.copy_.default",
    "self",
    -1,
    untraced(_copy_otherwise),
    refused_overlap=_core.Overlap.PARTIAL,
    manner=_core.Manner.POINTWISE,
)


def _as_stored(tensor: Any) -> Any:
    """The numbers in a tensor's memory, whether or not it is conjugated or negated."""
    stored = aten.alias(tensor)
    _private.set_conj(stored, False)
    _private.set_neg(stored, False)
    return stored


def _copy_on_device(target: Any, source: Any) -> None:
    if _flags(target) == _flags(source) == (False, False):
        copy_plain(target, source)
        return
    values = _as_stored(source)
    if target.is_conj() != source.is_conj() and values.is_complex():
        values = aten._conj_physical(values)
    copy_plain(_as_stored(target), values.neg() if target.is_neg() != source.is_neg() else values)


def _copy_from(source: Any, target: Any, non_blocking: bool = False) -> Any:
    if target.device.type != NAME:
        return _read(target, source, non_blocking)
    if target.numel() == 0:
        source.expand(target.shape)
    elif source.device == target.device:
        _copy_on_device(target, source)
    elif source.device.type == NAME:
        _copy_from(to_host(source), target)
    elif _converts_on_device(source, target):
        moved = source.new_empty_strided(source.shape, source.stride(), device=target.device)
        _write(moved, source, non_blocking)
        _copy_on_device(target, moved)
    elif has_gaps(target) and target.dim() + target.is_complex() <= MOST_DIMENSIONS:
        _copy_on_device(target, source.to(target.device, target.dtype))
    else:
        _write(target, source.cpu(), non_blocking)
    return target


@untraced
def _to_copy_slowly(
    tensor: Any, non_blocking: bool = False, pin_memory: Any = None, **options: Any
) -> Any:
    device = options.get("device")
    if non_blocking and device is not None and device.type == "cpu":
        like = torch.empty_like(tensor, **options | {"device": "meta"})
        return empty_pinned(like, like.dtype).copy_(tensor, non_blocking=True)
    return torch.empty_like(tensor, **options).copy_(tensor, non_blocking=non_blocking)


def _converter(form: Any) -> _core.Kernel:
    @untraced
    def otherwise(_: _core.Error | None, tensor: Any, **options: Any) -> Any:
        return _to_copy_slowly(tensor, memory_format=form, **options)

    strides = like_first if form == torch.preserve_format else None
    return _core.Kernel(
        "aten._to_copy.default", "T", -1, otherwise, strides, manner=_core.Manner.POINTWISE
    )


def register() -> None:
    implement(aten._copy_from.default, _copy_from)
    # These keys would resolve a lazy conjugation by a copy, and so come here again.
    for key in ("Conjugate", "Negative"):
        implement(aten._copy_from.default, torch.library.fallthrough_kernel, key)
    forms = torch.preserve_format, torch.contiguous_format
    copier = _core.Copier(*map(_converter, forms), _to_copy_slowly)  # type: ignore[call-arg]
    implement(aten._to_copy.default, copier)
    implement(aten.clone.default, copier)
