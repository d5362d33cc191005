"""What runs each operator: the core's definition, else a decomposition, else the CPU."""

import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _core
from .._untraced import untraced
from . import _cell_tangents, _linalg, _private
from ._checks import check_conversion, check_for, check_targets, refused_overlap
from ._composites import COMPOSITES, in_float32
from ._errors import check_memory
from ._fallback import explained, explaining, run_on_cpu
from ._memory import resize_like
from ._private import NAME, family_of, name_of, schema_of, tree_leaves, tree_map
from ._random import passing_generator, seeded
from ._strides import arranged, as_out, is_listed, manner_of, rule_for

Kernel = Callable[..., Any]
aten = torch.ops.aten

# These promise strides or aliasing, so PyTorch's own kernels allocate and then copy or fill.
_ABOUT_MEMORY = re.compile(
    r"clone|copy_?|_to_copy|lift_fresh.*|new_.*|.*_like|empty.*|resize.*|as_strided.*"
    r"|_unsafe_view|unsafe_.*|_reshape_alias.*|_local_scalar_dense|sym_.*|_assert_.*"
    r"|rot90|(select|slice|diagonal)_scatter"
)
# PyTorch's steps for it give the weights where the logsumexp belongs.
_DECOMPOSED_WRONGLY = (aten._scaled_dot_product_flash_attention_for_cpu.default,)
_KINDS = {"Tensor": "T", "List[Tensor]": "list"}
_POSITIONS = ("indices", "index")
_decomposing = threading.local()


def _writes_self(op: Any) -> bool:
    first = schema_of(op).arguments[:1]
    return bool(
        first and first[0].alias_info and first[0].alias_info.is_write and not first[0].is_out
    )


def _outs(op: Any) -> list[str]:
    return [argument.name for argument in schema_of(op).arguments if argument.is_out]


def _is_defined(op: Any) -> bool:
    schema = schema_of(op)
    return (
        not (op.is_view or _outs(op) or torch.Tag.inplace_view in op.tags)
        and not _ABOUT_MEMORY.fullmatch(name_of(op))
        and bool(schema.returns)
        and all(str(result.type) in _KINDS for result in schema.returns)
        and _core.supports(str(op), [argument.name for argument in schema.arguments])
    )


def _on_device(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As on CUDA, scalars and indices may come from the CPU."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    device = next(x.device for x in tensors if x.device.type == NAME)
    dtype_is_settled = any(x.is_floating_point() and x.dim() > 0 for x in tensors)

    def moved(name: str, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.device == device:
            return value.resolve_conj().resolve_neg() if torch.is_tensor(value) else value
        written = name == schema_of(op).arguments[0].name and _writes_self(op)
        may_move = value.dim() == 0 or (name in _POSITIONS and "index" in name_of(op))
        if written or not (value.is_cpu and may_move):
            raise _core.Error(
                f"Expected all tensors to be on the same device, but {op} got {name} on "
                f"{value.device} and another argument on {device}"
            )
        # A GPU may lack float64, and here it counts no more than a number does.
        if value.dtype == torch.float64 and dtype_is_settled and torch.Tag.pointwise in op.tags:
            return value.item()
        return value.to(device)

    names = (argument.name for argument in schema_of(op).arguments)
    return (
        [
            tree_map(functools.partial(moved, name), value)
            for name, value in zip(names, args, strict=False)
        ],
        {name: tree_map(functools.partial(moved, name), value) for name, value in kwargs.items()},
    )


def _core_kernel(op: Any) -> Kernel:
    schema = schema_of(op)

    def otherwise(error: _core.Error | None, *args: Any, **kwargs: Any) -> Any:
        if error is None:
            tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
            if in_place and (args[0].is_conj() or args[0].is_neg()):
                return args[0].copy_(kernel(args[0].clone(), *args[1:], **kwargs))
            if any(x.device != tensors[0].device or x.is_conj() or x.is_neg() for x in tensors):
                args, kwargs = _on_device(op, args, kwargs)
                return kernel(*args, **kwargs)
        elif name_of(op) in ("fill_", "zero_") and (once := _without_repeats(args[0])) is not None:
            kernel(once, *args[1:])
            return args[0]
        elif isinstance(error, _core.UnsupportedError):
            check_memory(error)
        else:
            raise explained(error, op, args, kwargs)
        return run_on_cpu(op, args, kwargs, error or "an argument is of a rare type")

    returns = "".join(_KINDS[str(result.type)] for result in schema.returns)
    names = [argument.name for argument in schema.arguments]
    in_place = _writes_self(op) and returns == "T"
    check = check_for(op)
    kernel = _core.Kernel(
        str(op),
        "self" if in_place else returns,
        names.index("output_mask") if "output_mask" in names else -1,
        untraced(otherwise),
        strides=None if in_place else untraced(rule_for(op)),
        check=check and untraced(explaining(op, check)),
        refused_overlap=refused_overlap(op) if in_place else None,
        manner=manner_of(op),
    )
    if op is aten.nonzero.default:  # Its result is column-major whatever the input is.
        return arranged(op, kernel)
    if family_of(op) in _linalg.FAMILIES:
        return _linalg.as_lapack(op, kernel)
    if torch.Tag.nondeterministic_seeded in op.tags:
        return seeded(kernel, names.index("generator") if "generator" in names else None)
    return kernel


def _without_repeats(x: Any) -> Any:
    """Each element of an expanded tensor once; None for any other tensor."""
    sizes = [n if step else min(n, 1) for n, step in zip(x.shape, x.stride(), strict=True)]
    return None if x.shape == tuple(sizes) else x.as_strided(sizes, x.stride())


def _in_steps(op: Any, steps: Kernel) -> Kernel:
    """Makes a decomposition or a composite behave as the operator's own kernel would."""
    kernel = arranged(op, in_float32(op, passing_generator(op, steps)))
    check = check_for(op)
    family = family_of(op)

    def run(*args: Any, **kwargs: Any) -> Any:
        # Some lead through a primitive back to the operator itself.
        active = _decomposing.__dict__.setdefault("families", set())
        if family in active:
            return run_on_cpu(op, args, kwargs)
        active.add(family)
        try:
            if check is not None:
                check(*args, **kwargs)
            return kernel(*args, **kwargs)
        finally:
            active.discard(family)

    return explaining(op, run)


def _plain_forms(op: Any) -> Iterator[Any]:
    """The operators that return what `op` writes to its arguments."""

    def signature(one: Any) -> list[tuple[str, str]]:
        options = ("dtype", "layout", "device", "pin_memory", "generator")
        kept = [a for a in schema_of(one).arguments if not a.is_out and a.name not in options]
        return [(a.name, str(a.type)) for a in kept]

    packet = getattr(aten, name_of(op) if _outs(op) else name_of(op).removesuffix("_"), None)
    for overload in packet.overloads() if packet and op.namespace == "aten" else ():
        other = getattr(packet, overload)
        # One may still write to others, as a batch norm does to its statistics.
        if not (_outs(other) or _writes_self(other)) and signature(other) == signature(op):
            yield other


def _check_result(target: Any, result: Any) -> None:
    if not torch.can_cast(result.dtype, target.dtype):
        raise _core.Error(
            f"result type {result.dtype} can't be cast to the output type {target.dtype}"
        )
    if target.device.type != NAME:
        raise _core.Error(
            f"Expected all tensors to be on the same device, but one is on {target.device}"
        )


def _writing_form(op: Any, plain: Any, kernel: Kernel) -> Kernel:
    outs = _outs(op)
    names = {argument.name for argument in schema_of(plain).arguments}

    def in_place(target: Any, *args: Any, **kwargs: Any) -> Any:
        check_targets(plain, [target], args)
        result = kernel(target, *args, **kwargs)
        _check_result(target, result)
        if target.shape != result.shape:
            raise _core.Error(f"the output has the shape {target.shape}, not {result.shape}")
        return target.copy_(result)

    def to_out(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in outs]
        if (
            "dtype" in names
            and kwargs.get("dtype") is None
            and (len(args) < 2 or not isinstance(args[-1], torch.dtype))
        ):
            kwargs["dtype"] = targets[0].dtype
        if "device" in names:
            kwargs["device"] = targets[0].device
        check_targets(plain, tree_leaves(targets), args)
        pairs = list(zip(tree_leaves(targets), tree_leaves(kernel(*args, **kwargs)), strict=True))
        for target, result in pairs:
            check_conversion(plain, result, target)
            _check_result(target, result)
            if target.shape != result.shape:
                check_targets(plain, [resize_like(target, as_out(plain, args, result))], args)
        written = tuple(target.copy_(result) for target, result in pairs)
        return None if not schema_of(op).returns else written[0] if len(outs) == 1 else written

    return explaining(op, to_out if outs else in_place)


@functools.cache
def own_kernel(op: Any) -> Kernel | None:
    if op in COMPOSITES:
        return _in_steps(op, COMPOSITES[op])
    if _is_defined(op):
        return _core_kernel(op)
    for plain in _plain_forms(op) if _outs(op) or _writes_self(op) else ():
        if (kernel := own_kernel(plain)) is not None:
            return _writing_form(op, plain, kernel)
    decomposition = None if op in _DECOMPOSED_WRONGLY else _private.decompositions.get(op)
    return _in_steps(op, decomposition) if decomposition and not _outs(op) else None


@functools.cache
def has_stride_rule(op: Any) -> bool:
    """Whether all results of `op` are new tensors, whose strides follow `rule_for`."""
    if getattr(op, "namespace", None) != "aten" or _ABOUT_MEMORY.fullmatch(name_of(op)):
        return False
    if any(result.alias_info for result in schema_of(op).returns) or not _takes_tensors(op):
        return False
    if family_of(op) in _linalg.FAMILIES:
        return False
    if is_listed(op) or (_is_defined(op) and not _private.is_composite(op)):
        return True
    return not _private.has_generic_kernel(op) and own_kernel(op) is not None


def _any_operator(op: Any, *args: Any, **kwargs: Any) -> Any:
    kernel = own_kernel(op)
    return run_on_cpu(op, args, kwargs) if kernel is None else kernel(*args, **kwargs)


def _takes_tensors(op: Any) -> bool:
    return any("Tensor" in str(argument.type) for argument in schema_of(op).arguments)


def register() -> None:
    _private.implement_the_rest(_any_operator)
    known = {target.split(".")[1] for target in _core.operators() if target.startswith("aten.")}
    for full in _private.operator_names():
        namespace, _, rest = full.partition("::")
        name, _, overload = rest.partition(".")
        if namespace != "aten" or (name.removesuffix("_") not in known and name not in known):
            continue
        op = getattr(getattr(aten, name), overload or "default")
        if (
            _is_defined(op)
            and _takes_tensors(op)
            and not (_private.is_composite(op) or op in COMPOSITES)
        ):
            _private.implement(op, _core_kernel(op))
    # PyTorch's kernels for any device give other strides than the CPU's, or refuse this device.
    for op in (aten.addr.out, aten.mode.values):
        _private.implement(op, functools.partial(_any_operator, op))
    for op, steps in COMPOSITES.items():
        _private.implement(op, _in_steps(op, steps))
    # PyTorch takes these apart for a device without a kernel.
    for op in (aten._fused_rms_norm.default, aten.silu_backward.default):
        _private.implement(op, _core_kernel(op))
    _cell_tangents.register()
