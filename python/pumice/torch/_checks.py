"""Arguments that PyTorch rejects, and for which the core or a decomposition has a result.

The core promotes freely and converts any number. What only the CPU lacks a kernel for, such as
`cdist` in float16, is not rejected, since scripts for other GPUs rely on it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _core
from .._core import Error, Overlap
from ._private import family_of, schema_of, tree_leaves

Arguments = dict[str, Any]
# Raises, or else says whether it would pass for all arguments of these types.
Check = Callable[[Arguments], bool]

_SECOND_OPERANDS = ("other", "exponent", "tensor1", "target")
_CHECKS: dict[str, list[Check]] = {}


def _add(families: str, check: Check) -> None:
    for family in families.split():
        _CHECKS.setdefault(family, []).append(check)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _tensors(given: Arguments, names: str) -> list[tuple[str, Any]]:
    return [(name, given[name]) for name in names.split() if torch.is_tensor(given.get(name))]


def _is_integral(dtype: Any) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def _common_dtype(given: Arguments) -> Any:
    """That of the first operand, or its promotion with the second."""
    first = next(iter(given.values()))
    second = next((given[name] for name in _SECOND_OPERANDS if name in given), first)
    return torch.result_type(first, second)


def _dtypes(names: str, allowed: Callable[[Any], bool], what: str) -> Check:
    def check(given: Arguments) -> bool:
        for name, tensor in _tensors(given, names):
            if not allowed(tensor.dtype):
                raise Error(f"{name} must be {what}, not {tensor.dtype}")
        return True

    return check


def _computes_in(allowed: Callable[[Any], bool]) -> Check:
    def check(given: Arguments) -> bool:
        if not allowed(dtype := _common_dtype(given)):
            raise Error(f"the operator is not implemented for {dtype}")
        return True

    return check


def _one_dtype(names: str) -> Check:
    def check(given: Arguments) -> bool:
        found = {name: tensor.dtype for name, tensor in _tensors(given, names)}
        if len(set(found.values())) > 1:
            raise Error(f"expected one dtype, but got {found}")
        return True

    return check


def _parameters_of_norm(given: Arguments) -> bool:
    """They may be float32 beside an input in 16 bits."""
    x = given["input"]
    allowed = (x.dtype, torch.float32) if x.itemsize == 2 else (x.dtype,)
    return _dtypes("weight bias running_mean running_var", allowed.__contains__, str(x.dtype))(
        given
    )


def _no_bools(given: Arguments) -> bool:
    if any(
        getattr(given[n], "dtype", type(given[n])) in (torch.bool, bool) for n in ("self", "other")
    ):
        raise Error("bools cannot be subtracted; use ^ or ~")
    return True


def _factors(given: Arguments) -> bool:
    dtype = _common_dtype(given)
    for factor in (given.get("alpha"), given.get("beta")):
        if (type(factor) is bool and dtype != torch.bool) or (
            type(factor) is float and _is_integral(dtype)
        ):
            raise Error(f"the factor {factor} does not suit a result of {dtype}")
    return True


@functools.cache
def _limits(dtype: Any) -> tuple[float, float]:
    if dtype == torch.bool:
        return -math.inf, math.inf
    info = torch.iinfo(dtype) if _is_integral(dtype) else torch.finfo(dtype)
    return info.min, info.max


def _fits(value: float, dtype: Any) -> bool:
    lowest, highest = _limits(dtype)
    if lowest == 0 and isinstance(value, int):  # Negative integers wrap around.
        lowest = -highest
    return lowest <= value <= highest or not (_is_integral(dtype) or math.isfinite(value))


def _representable(names: str, stored: bool) -> Check:
    """A number that is `stored` must fit the tensor, and any other the type of the arithmetic."""
    keys = names.split()

    def check(given: Arguments) -> bool:
        numbers = [given[key] for key in keys if type(given.get(key)) in (int, float, complex)]
        for value in numbers:
            if isinstance(value, complex):
                dtype = given["self"].dtype if stored else _common_dtype(given)
                if value.imag and not (dtype.is_complex or dtype == torch.bool):
                    raise Error(f"{value} cannot be converted to {dtype} without overflow")
                continue
            if -127 <= value <= 127 and (value >= 0 or isinstance(value, int)):
                continue
            dtype = given["self"].dtype if stored else _common_dtype(given)
            if not stored and (dtype.is_floating_point or isinstance(value, float)):
                dtype = torch.promote_types(dtype, torch.float32)
            if not _fits(value, dtype):
                raise Error(f"{value} cannot be converted to {dtype} without overflow")
        return not numbers

    return check


_fits_self = _representable("value", stored=True)


def _fills(given: Arguments) -> bool:
    """A single 16-bit float stands for a number, and may be rounded to infinity."""
    x = given["self"]
    return (
        False if x.itemsize <= 2 and x.is_floating_point() and x.numel() == 1 else _fits_self(given)
    )


def _value_keeps_its_parts(given: Arguments) -> bool:
    if not given["self"].is_complex():
        _dtypes("value", lambda dtype: not dtype.is_complex, "real")(given)
    return True


def _number(name: str, allowed: Callable[[Any], bool], what: str) -> Check:
    def check(given: Arguments) -> bool:
        if not isinstance(value := given.get(name), (int, float)):
            return True
        if not allowed(value):
            raise Error(f"{name} must be {what}, but is {value}")
        return False

    return check


def _exponent(given: Arguments) -> bool:
    exponent = given["exponent"]
    if type(exponent) is not int or not _is_integral(_common_dtype(given)):
        return True
    if exponent < 0:
        raise Error("integers to negative integer powers are not allowed")
    return False


def _bounds(given: Arguments) -> bool:
    low, high, dtype = given.get("from", 0), given.get("to", 1), given["self"].dtype
    lowest, highest = _limits(dtype)
    if not (lowest <= low <= high <= highest and high - low <= highest):
        raise Error(f"there is no uniform distribution of {dtype} from {low} to {high}")
    return False


def _integer_bounds(given: Arguments) -> bool:
    dtype = given["self"].dtype
    lowest, highest = (0, 1) if dtype == torch.bool else _limits(dtype)
    low = given.get("from", 0)
    if not lowest <= low <= (low if given.get("to") is None else given["to"] - 1) <= highest:
        raise Error(f"the bounds {low} and {given.get('to')} do not suit {dtype}")
    return False


_add(
    "_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d frac "
    "hardshrink hardsigmoid hardswish huber_loss hypot leaky_relu lerp logaddexp logaddexp2 "
    "mse_loss multi_margin_loss normal smooth_l1_loss softshrink",
    _computes_in(lambda dtype: not _is_integral(dtype)),
)
_add(
    "abs addbmm addcmul addmm addmv argmax argmin baddbmm bmm ceil dot floor hardtanh kthvalue "
    "max_pool2d max_pool2d_with_indices max_pool3d_with_indices median mm mv nanmedian relu round "
    "threshold topk trunc vdot",
    _computes_in(lambda dtype: dtype != torch.bool),
)
_add("convolution", _dtypes("input", lambda dtype: dtype not in (torch.bool, torch.uint8), "wider"))
_add("isin", _dtypes("elements test_elements", lambda dtype: dtype != torch.bool, "numbers"))
_add("masked_fill masked_scatter", _dtypes("mask", lambda dtype: dtype == torch.bool, "bool"))
_add("where", _dtypes("condition", lambda dtype: dtype in (torch.bool, torch.uint8), "bool"))
_add(
    "index_copy index_fill max_unpool2d max_unpool3d put searchsorted take",
    _dtypes("index indices sorter", lambda dtype: dtype == torch.int64, "int64"),
)
_add(
    "addbmm addmm addmv baddbmm convolution grid_sampler_2d grid_sampler_3d index_add index_copy "
    "index_reduce linalg_cross linear masked_scatter put scatter scatter_add scatter_reduce",
    _one_dtype("self input batch1 batch2 mat mat1 mat2 vec weight bias grid other source src"),
)
_add("index_put _index_put_impl", _one_dtype("self values"))
_add("lerp", _one_dtype("self end"))
_add("_cdist_forward", _one_dtype("x1 x2"))
_add("scaled_dot_product_attention", _one_dtype("query key value"))
_add(
    "batch_norm layer_norm native_batch_norm native_group_norm native_layer_norm",
    _parameters_of_norm,
)
_add("sub rsub", _no_bools)
_add("add sub rsub addr", _factors)
_add("fill", _fills)
_add("index_fill masked_fill", _value_keeps_its_parts)
_add("constant_pad_nd index_fill masked_fill scatter threshold", _fits_self)
_add(
    "add addbmm addcdiv addcmul addmm addmv baddbmm clamp clamp_max clamp_min hardtanh index_add "
    "rsub sub",
    _representable("alpha beta value min max min_val max_val", stored=False),
)
_add("pow", _exponent)
_add("uniform", _bounds)
_add("random", _integer_bounds)
_add("normal normal_functional", _number("std", lambda std: std >= 0, "at least 0"))
_add("bernoulli", _number("p", lambda p: 0 <= p <= 1, "from 0 to 1"))
_add("exponential", _number("lambd", lambda rate: rate > 0, "positive"))
_add("softshrink", _number("lambd", lambda amount: amount >= 0, "at least 0"))
_add("cauchy", _number("sigma", lambda sigma: sigma > 0, "positive"))
_add("log_normal", _number("std", lambda std: std > 0, "positive"))
_add("geometric", _number("p", lambda p: 0 < p < 1, "between 0 and 1"))
_add("celu", _number("alpha", lambda alpha: alpha != 0, "other than 0"))


def check_for(op: Any) -> Callable[..., bool] | None:
    checks = _CHECKS.get(family_of(op))
    if checks is None:
        return None
    names = [argument.name for argument in schema_of(op).arguments]

    def run(*args: Any, **kwargs: Any) -> bool:
        given = dict(zip(names, args, strict=False), **kwargs)
        settled = True
        for check in checks:
            settled &= check(given)
        return settled

    return run


# What these write may not share any memory with what they read.
_APART = _names(
    "cat gather index index_add index_copy _index_put_impl index_put index_reduce index_select "
    "kthvalue masked_select put scatter scatter_add scatter_reduce take"
)
# Other operators convert their results to the dtype of `out=` only if they are elementwise.
_CONVERTING = _names(
    "all any arange bernoulli cat cumprod cumsum eye floor_divide glu huber_loss linspace "
    "logspace logsumexp mean mse_loss nansum norm normal prod rand randint randn randperm "
    "smooth_l1_loss stack std sum var"
)
_NOT_CONVERTING = _names(
    "abs bitwise_not ceil elu floor frac gelu hardshrink hardsigmoid hardtanh isneginf isposinf "
    "leaky_relu mish nan_to_num neg round sgn sign signbit silu softplus softshrink trunc where"
)


def refused_overlap(op: Any) -> Overlap | None:
    """The least overlap of a written tensor with another argument that is an error."""
    if family_of(op) in _APART:
        return Overlap.FULL
    return Overlap.PARTIAL if torch.Tag.pointwise in op.tags else None


def check_targets(plain: Any, targets: Sequence[Any], args: Any) -> None:
    least = refused_overlap(plain)
    for target in targets:
        if any(n > 1 and step == 0 for n, step in zip(target.shape, target.stride(), strict=True)):
            raise Error("several elements of the tensor that is written to share their memory")
        for read in tree_leaves(args):
            if least == Overlap.FULL and read is target:
                raise Error("the tensor that is written to is also an input")
            if least is not None and torch.is_tensor(read):
                _core.refuse_overlap(target, read, least)


def check_conversion(plain: Any, result: Any, out: Any) -> None:
    family = family_of(plain)
    converts = family in _CONVERTING or (
        torch.Tag.pointwise in plain.tags and family not in _NOT_CONVERTING
    )
    if result.dtype != out.dtype and not (converts or family.endswith("_backward")):
        raise Error(f"expected out to have the dtype {result.dtype}, but it has {out.dtype}")
