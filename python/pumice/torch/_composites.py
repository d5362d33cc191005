"""Operators in terms of others, where PyTorch has no decomposition."""

import re
from collections.abc import Callable
from typing import Any

import torch

from .._core import Kernel, UnsupportedError
from ._devices import device_of
from ._private import name_of, tree_map
from ._random import seeded

aten = torch.ops.aten

_NARROW = {torch.float16, torch.bfloat16}
# Most decompositions widen their arguments themselves, or only move them.
_ROUNDS_BETWEEN_STEPS = re.compile(
    r"_?upsample_.*_backward|(reflection|replication)_pad.d_backward|_thnn_fused_.*_cell"
)


def _unavailable(error: Exception | None, *_: Any, **__: Any) -> Any:
    raise error or UnsupportedError("the bounds of random integers must be below 2^63")


_draw = seeded(Kernel("aten.randint.low", "T", -1, _unavailable))


def _widened(value: Any) -> Any:
    return value.float() if torch.is_tensor(value) and value.dtype in _NARROW else value


def in_float32(op: Any, steps: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps 16-bit floats from being rounded between the steps, where that could matter."""

    def run(*args: Any, **kwargs: Any) -> Any:
        dtypes = {x.dtype for x in args if torch.is_tensor(x) and x.is_floating_point()}
        if len(dtypes) != 1 or not dtypes <= _NARROW:
            return steps(*args, **kwargs)
        dtype = dtypes.pop()
        results = steps(*map(_widened, args), **kwargs)
        return tree_map(lambda x: x.to(dtype) if x.is_floating_point() else x, results)

    return run if _ROUNDS_BETWEEN_STEPS.fullmatch(name_of(op)) else steps


def _equal(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and (a == b).all())


def _random(tensor: Any, low: int = 0, high: int | None = None, **options: Any) -> Any:
    if high is None:
        exact = 2 / torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else None
        high = (
            int(exact) + 1
            if exact
            else 2
            if tensor.dtype == torch.bool
            else min(torch.iinfo(tensor.dtype).max + 1, 2**63 - 1)
        )
    with device_of(tensor):
        return tensor.copy_(_draw(low, high, tensor.shape, dtype=torch.int64, **options))


def _shrink_backward(gradient: Any, x: Any, threshold: float) -> Any:
    return gradient.masked_fill(x.abs() <= threshold, 0)


def _replication_backward(gradient: Any, x: Any, padding: list[int]) -> Any:
    for axis, before in zip(range(-1, -4, -1), padding[::2], strict=False):
        sources = torch.arange(-before, gradient.shape[axis] - before, device=x.device)
        size = list(gradient.shape)
        size[axis] = x.shape[axis]
        gradient = gradient.new_zeros(size).index_add(
            axis, sources.clamp(0, size[axis] - 1), gradient
        )
    return gradient


def _batch_norm(training: bool) -> Callable[..., Any]:
    def normalize(x: Any, *arguments: Any) -> Any:
        *tensors, momentum, eps = arguments
        results = aten.native_batch_norm.default(x, *tensors, training, momentum, eps)
        return *results, x.new_empty(0, dtype=torch.uint8)

    return normalize


def _assert(condition: Any, message: str = "an assertion failed") -> None:
    if not condition:
        raise RuntimeError(message)


def _running_extreme(op: Any) -> Callable[..., None]:
    def write(x: Any, values: Any, positions: Any, dim: int) -> None:
        for target, result in zip((values, positions), op(x, dim), strict=True):
            target.copy_(result)

    return write


def _with_lengths_as_tensors(op: Any, first: int) -> Callable[..., Any]:
    """In lists they would be fixed in the shaders."""

    def run(*args: Any) -> Any:
        lengths = [torch.tensor(given, device=args[0].device) for given in args[first : first + 2]]
        return op(
            *args[: first - 1], args[first - 1].to(args[0].device), *lengths, *args[first + 2 :]
        )

    return run


def _linear_gradient(name: str) -> Callable[..., Any]:
    """The gradient of a linear operator along each axis is its matrix there, transposed.

    Where a scale is given and the size stays or doubles, PyTorch's gradients take other short cuts
    than its forward kernels, and these follow them.
    """
    forward = getattr(aten, name).default

    def backward(gradient: Any, output_size: list[int], input_size: list[int], *rest: Any) -> Any:
        if name == "upsample_bicubic2d" and output_size == input_size[2:]:
            return gradient
        axes = len(output_size)
        flags = [value for value in rest if isinstance(value, bool)]
        scales = [*rest[len(flags) :], *[None] * axes][:axes]
        for axis, (old, new) in enumerate(zip(input_size[2:], output_size, strict=True)):
            is_ignored = name.startswith("upsample_nearest") and new in (old, 2 * old)
            scale = None if is_ignored else scales[axis]
            # With one more column, the forward kernel applies its filter.
            columns = new + (name.endswith("_aa") and new == old and bool(scale) and not flags[0])
            units = torch.eye(old, dtype=gradient.dtype, device=gradient.device)
            units = units.reshape(1, old, *[old if i == axis else 1 for i in range(axes)])
            size = [columns if i == axis else 1 for i in range(axes)]
            own = [scale if i == axis else None for i in range(axes)]
            matrix = forward(units, size, *flags, *own).reshape(old, columns)[:, :new]
            gradient = (gradient.movedim(axis + 2, -1) @ matrix.T).movedim(-1, axis + 2)
        return gradient

    return backward


def _runs(
    x: Any, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    """unique_consecutive."""
    rows = x.reshape(-1) if dim is None else x.movedim(dim, 0)
    if dim is not None and len(rows) and not x.numel():
        raise RuntimeError("only the axis along which unique runs may be empty")
    begins = rows.new_ones(len(rows), dtype=torch.bool)
    begins[1:] = (rows[1:] != rows[:-1]).unsqueeze(-1).flatten(1).any(1)
    starts = begins.nonzero().flatten()
    inverse = (begins.cumsum(0) - 1).reshape(x.shape if dim is None else len(rows))
    counts = starts.diff(append=starts.new_full([1], len(rows)))
    return (
        rows[starts].movedim(0, dim or 0),
        inverse if return_inverse or dim is not None else starts[:0],
        counts if return_counts or dim is not None else starts[:0],
    )


_RESAMPLINGS = [
    *(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
]

COMPOSITES: dict[Any, Callable[..., Any]] = {
    aten.equal.default: _equal,
    aten._batch_norm_with_update.default: _batch_norm(training=True),
    aten._batch_norm_no_update.default: _batch_norm(training=False),
    aten.replication_pad1d_backward.default: _replication_backward,
    aten.replication_pad2d_backward.default: _replication_backward,
    aten.replication_pad3d_backward.default: _replication_backward,
    aten.hardshrink_backward.default: _shrink_backward,
    aten.softshrink_backward.default: _shrink_backward,
    aten._efficientzerotensor.default: torch.zeros,
    aten.random_.default: _random,
    aten.random_.to: lambda tensor, high, **options: _random(tensor, 0, high, **options),
    getattr(aten.random_, "from"): _random,
    aten.unique_consecutive.default: _runs,
    aten._cummax_helper.default: _running_extreme(aten.cummax.default),
    aten._cummin_helper.default: _running_extreme(aten.cummin.default),
    aten._ctc_loss.default: _with_lengths_as_tensors(aten._ctc_loss.Tensor, 2),
    aten._ctc_loss_backward.default: _with_lengths_as_tensors(aten._ctc_loss_backward.Tensor, 3),
    aten._assert_async.default: _assert,
    aten._assert_async.msg: _assert,
} | {getattr(aten, f"{name}_backward").default: _linear_gradient(name) for name in _RESAMPLINGS}
