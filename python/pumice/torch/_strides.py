"""The strides that each operator's CPU kernel gives its results. The default is row-major.

Whether `contiguous`, `reshape` and `to` copy, and whether `view` works, follows from these.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._core import Arrangement, Manner, StrideRule, Strides
from .._fx import has_strides
from ._private import (
    aliases,
    convolution_backend,
    convolution_format,
    family_of,
    schema_of,
    tree_leaves,
    tree_map,
)

Rule = Callable[..., Arrangement]

ROW_MAJOR = Arrangement([])
_HAS_MKL = torch.backends.mkl.is_available()

# The rule, the arguments that it looks at in their order, and the operators.
_TABLE = (
    (StrideRule.ELEMENTWISE, "other self", "rsub"),
    (StrideRule.ELEMENTWISE, "self other", "floor_divide __lshift__ __rshift__"),
    (StrideRule.ELEMENTWISE, "real imag abs angle", "complex polar"),
    (StrideRule.ELEMENTWISE, "self target", "huber_loss"),
    (StrideRule.ELEMENTWISE, "self weight grad_output", "_prelu_kernel _prelu_kernel_backward"),
    (StrideRule.ELEMENTWISE, "self", "addr glu hardswish leaky_relu"),
    (StrideRule.LIKE, "self", "_conj_physical"),
    (
        StrideRule.ELEMENTWISE,
        "grad_out grad_output self",
        "hardshrink_backward hardswish_backward hardtanh_backward mish_backward "
        "softshrink_backward",
    ),
    (StrideRule.LIKE, "grad_output", "log_sigmoid_backward"),
    (
        StrideRule.LIKE,
        "self input",
        "binary_cross_entropy binary_cross_entropy_backward cauchy copy exponential fill flip "
        "geometric hardtanh index_fill index_put _index_put_impl log_normal native_dropout "
        "normal_functional put sort uniform _unsafe_index_put zero",
    ),
    (
        StrideRule.FORMAT,
        "self input tensors",
        "_adaptive_avg_pool2d _adaptive_avg_pool2d_backward adaptive_max_pool2d "
        "adaptive_max_pool2d_backward avg_pool2d avg_pool2d_backward cat channel_shuffle "
        "max_pool2d max_pool2d_with_indices max_pool2d_with_indices_backward "
        "max_pool3d_with_indices max_pool3d_with_indices_backward max_unpool2d "
        "native_channel_shuffle native_group_norm native_group_norm_backward pixel_shuffle "
        "pixel_unshuffle reflection_pad2d reflection_pad2d_backward reflection_pad3d "
        "replication_pad2d replication_pad2d_backward replication_pad3d replication_pad3d_backward "
        "upsample_bicubic2d _upsample_bicubic2d_aa upsample_bilinear2d _upsample_bilinear2d_aa "
        "upsample_nearest2d upsample_nearest3d _upsample_nearest_exact2d "
        "_upsample_nearest_exact3d upsample_trilinear3d",
    ),
    (
        StrideRule.FORMAT,
        "grad_output",
        "_upsample_bicubic2d_aa_backward _upsample_bilinear2d_aa_backward "
        "upsample_bilinear2d_backward upsample_nearest2d_backward "
        "_upsample_nearest_exact2d_backward upsample_trilinear3d_backward",
    ),
    (
        StrideRule.DENSE_FORMAT,
        "input",
        "batch_norm batch_norm_backward _batch_norm_no_update _batch_norm_with_update "
        "native_batch_norm native_batch_norm_backward _native_batch_norm_legit "
        "_native_batch_norm_legit_functional _native_batch_norm_legit_no_training",
    ),
)
_BY_FAMILY = {
    family: (rule, names.split()) for rule, names, families in _TABLE for family in families.split()
}

like_first = Strides(StrideRule.LIKE, [0])
_format_of_first = Strides(StrideRule.FORMAT, [0])
_elementwise_of_first = Strides(StrideRule.ELEMENTWISE, [0])


def stand_in(sizes: Sequence[int], strides: Sequence[int], dtype: Any = None) -> Any:
    return torch.empty_strided(sizes, strides, dtype=dtype, device="meta")


def _index(x: Any, indices: Sequence[Any]) -> Arrangement:
    """Elementwise over the source and the indices, each laid out along the result's axes."""
    given: list[Any] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        given += [stand_in([2], [1])] * index.dim() if is_mask else [index]
    axes = [axis for axis, index in enumerate(given) if index is not None]
    kept = [axis for axis in range(x.dim()) if axis not in axes]
    if not axes or axes[-1] >= x.dim():
        return ROW_MAJOR
    start = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    rank = max(given[axis].dim() for axis in axes)

    def around(values: Sequence[int], middle: int) -> list[int]:
        own = [values[axis] for axis in kept]
        return [*own[:start], *[middle] * rank, *own[start:]]

    after = len(kept) - start
    operands = [stand_in(around(x.shape, 1), around(x.stride(), 0))] + [
        stand_in([*given[axis].shape, *[1] * after], [*given[axis].stride(), *[0] * after])
        for axis in axes
    ]
    return _elementwise_of_first(operands)


def _stack(tensors: Sequence[Any], dim: int = 0) -> Arrangement:
    """PyTorch joins along an axis that is there already, and splits that, if it can."""
    rank = tensors[0].dim()
    if not -rank - 1 <= dim <= rank or any(x.dim() != rank for x in tensors):
        return ROW_MAJOR
    axis = dim % (rank + 1)
    if axis == rank:
        return _format_of_first([stand_in([*x.shape, 1], [*x.stride(), 1]) for x in tensors])
    order = _format_of_first(tensors).order
    split = {old: [old, old + 1] if old == axis else [old + (old > axis)] for old in order}
    return Arrangement([new for old in order for new in split[old]])


def _roll(x: Any, shifts: Sequence[int], dims: Sequence[int] = ()) -> Arrangement:
    return _format_of_first(x) if dims else ROW_MAJOR


def _constant_pad(x: Any, pad: Sequence[int], value: Any = 0) -> Arrangement:
    return (_format_of_first if any(n > 0 for n in pad) else like_first)(x)


def volume_format(x: Any, weight: Any, _bias: Any, *how: Any) -> Any:
    """Only some of the CPU's 3-D convolutions keep channels last, and sizes choose among them."""
    pair = [
        torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="cpu") for t in (x, weight)
    ]
    return convolution_format(*pair, convolution_backend(*pair, None, *how[:6]))


def _convolution(rule: StrideRule, first: int) -> Rule:
    up_to_2d = Strides(rule, [first, first + 1])

    def arrange(*args: Any, **_: Any) -> Arrangement:
        if args[first].dim() != 5:
            return up_to_2d(*args)
        is_last = volume_format(*args[first:]) == torch.channels_last_3d
        return Arrangement([0, 2, 3, 4, 1]) if is_last else ROW_MAJOR

    return arrange


def _transform(x: Any, dim: Sequence[int], *_: Any, fixed: int = 0) -> Arrangement:
    """MKL has the transformed axes innermost. The last `fixed` of them keep their order."""
    if not (dim and _HAS_MKL):
        return ROW_MAJOR if dim else like_first(x)
    by_stride = functools.partial(sorted, key=lambda axis: -x.stride(axis))
    free = len(dim) - fixed
    return Arrangement(
        [*by_stride(set(range(x.dim())) - set(dim)), *by_stride(dim[:free]), *dim[free:]]
    )


def _transform_to_reals(x: Any, dim: Sequence[int], *_: Any) -> Arrangement:
    """The last axis is done by itself, after the others."""
    if len(dim) > 1:
        x = stand_in(x.shape, _transform(x, dim[:-1]).strides_for(x.shape))
    return _transform(x, dim[-1:])


def _slices_first(
    x: Any, _inverse: Any = None, _counts: Any = None, dim: Any = None
) -> Arrangement:
    axes = range(0 if dim is None else x.dim())
    return Arrangement(sorted(axes, key=lambda axis: axis != dim % x.dim()))


def _real_of_complex(x: Any) -> Arrangement:
    """PyTorch makes an empty result, and resizes it, unless the operand is real."""
    return ROW_MAJOR if x.is_complex() else _elementwise_of_first(x)


_SPECIAL: dict[str, Rule | None] = {
    "angle": _real_of_complex,
    "_fft_c2c": _transform,
    "_fft_r2c": functools.partial(_transform, fixed=1),
    "_fft_c2r": _transform_to_reals,
    **dict.fromkeys(
        ("convolution", "_convolution", "convolution_overrideable"),
        _convolution(StrideRule.CONVOLUTION, 0),
    ),
    "convolution_backward": _convolution(StrideRule.CONVOLUTION_GRADIENT, 1),
    "constant_pad_nd": _constant_pad,
    "index": _index,
    "_unsafe_index": _index,
    "masked_fill": None,
    "mvlgamma": None,
    "nonzero": lambda _: Arrangement([1, 0]),
    "roll": _roll,
    "stack": _stack,
    "unique_consecutive": _slices_first,
}


def is_listed(op: Any) -> bool:
    return family_of(op) in _BY_FAMILY


@functools.cache
def rule_for(op: Any) -> Rule | None:
    family = family_of(op)
    if family in _SPECIAL:
        return _SPECIAL[family]
    arguments = schema_of(op).arguments
    if family in _BY_FAMILY:
        rule, wanted = _BY_FAMILY[family]
        names = [argument.name for argument in arguments]
        return Strides(rule, [names.index(name) for name in wanted if name in names])
    if torch.Tag.pointwise in op.tags and op is not torch.ops.aten.pow.Scalar:
        tensors = [i for i, argument in enumerate(arguments) if "Tensor" in str(argument.type)]
        return Strides(StrideRule.ELEMENTWISE, tensors)
    return None


def manner_of(op: Any) -> Manner:
    family = family_of(op)
    if "convolution" in family:
        return Manner.CONVOLVES
    if family.startswith("_fft_"):
        return Manner.REORDERS
    if family == "torchvision::roi_align":
        return Manner.KEEPS_IMAGES
    # A random number depends on where its element is.
    if torch.Tag.nondeterministic_seeded not in op.tags and (
        torch.Tag.pointwise in op.tags or family in ("fill", "zero")
    ):
        return Manner.POINTWISE
    return Manner.PLAIN if rule_for(op) is None or "index" in family else Manner.KEEPS_IMAGES


def as_out(op: Any, args: Any, result: Any) -> Any:
    """A tensor with the strides that an `out=` argument gets when it is resized for `result`."""
    family = family_of(op)
    if (
        family.startswith("_fft_")
        or family == "cholesky"
        or (family == "abs" and args[0].is_complex())
    ):
        return stand_in(result.shape, ROW_MAJOR.strides_for(result.shape))
    return result


def arranged(op: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Copies each result of `kernel` that has other strides than `op` gives, or is a view."""
    returns = schema_of(op).returns
    if not returns or any(result.alias_info for result in returns):
        return kernel
    rule = rule_for(op)

    def run(*args: Any, **kwargs: Any) -> Any:
        results = kernel(*args, **kwargs)
        arrangement = rule(*args, **kwargs) if rule else ROW_MAJOR
        taken = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]

        def fitted(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            strides = arrangement.strides_for(x.shape)
            if (
                x.storage_offset()
                or not has_strides(x, strides)
                or any(aliases(x, other) for other in taken)
            ):
                x = x.new_empty_strided(x.shape, strides).copy_(x)
            taken.append(x)
            return x

        return tree_map(fitted, results)

    return run
