"""What runs each operator: the core's definition, else a decomposition, else the CPU."""

import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import _core
from . import _private
from ._composites import COMPOSITES, DIFFERENTIATED
from ._errors import check_memory
from ._fallback import run_on_cpu
from ._private import NAME, schema_of, tree_leaves, tree_map
from ._random import seeded

Kernel = Callable[..., Any]
aten = torch.ops.aten

# These promise strides or aliasing, so PyTorch's own kernels allocate and then copy or fill.
_ABOUT_MEMORY = re.compile(
    r"clone|copy_?|_to_copy|lift_fresh.*|new_.*|.*_like|empty.*|resize.*|as_strided.*"
    r"|_unsafe_view|unsafe_.*|_reshape_alias.*|_local_scalar_dense|sym_.*|_assert_.*"
)
_KINDS = {"Tensor": "T", "List[Tensor]": "list"}
# PyTorch would take these apart, into more dispatches or with results that nobody reads.
_WHOLE = ("batch_norm", "layer_norm", "linear", "max_pool2d", "scaled_dot_product_attention")
_POSITIONS = ("indices", "index")
_decomposing = threading.local()


def _name(op: Any) -> str:
    return str(schema_of(op).name.removeprefix("aten::"))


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
        and not _ABOUT_MEMORY.fullmatch(_name(op))
        and bool(schema.returns)
        and all(str(result.type) in _KINDS for result in schema.returns)
        and _core.supports(str(op), [argument.name for argument in schema.arguments])
    )


def _on_device(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As on CUDA, scalars and indices may come from the CPU."""

    def moved(name: str, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.device.type == NAME:
            return value
        written = name == schema_of(op).arguments[0].name and _writes_self(op)
        if written or not (value.dim() == 0 or (name in _POSITIONS and "index" in _name(op))):
            raise _core.Error(
                f"Expected all tensors to be on the same device, but {op} got {name} on "
                f"{value.device} and another argument on {NAME}:0"
            )
        # PyTorch's scalars are float64 where Python's were, and a GPU may lack that.
        return value.item() if value.dtype == torch.float64 and value.dim() == 0 else value.to(NAME)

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
        if error is not None:
            check_memory(error)
            if not isinstance(error, _core.UnsupportedError):
                raise error
        elif any(torch.is_tensor(x) and x.device.type != NAME for x in tree_leaves((args, kwargs))):
            args, kwargs = _on_device(op, args, kwargs)
            return kernel(*args, **kwargs)
        return run_on_cpu(
            op, args, kwargs, error or "an argument is complex or of another rare type"
        )

    returns = "".join(_KINDS[str(result.type)] for result in schema.returns)
    names = [argument.name for argument in schema.arguments]
    mask = names.index("output_mask") if "output_mask" in names else -1
    kernel = _core.Kernel(
        str(op), "self" if _writes_self(op) and returns == "T" else returns, mask, otherwise
    )
    return seeded(kernel) if torch.Tag.nondeterministic_seeded in op.tags else kernel


def _decomposed(op: Any, decomposition: Kernel) -> Kernel:
    family = _name(op).rstrip("_")

    def run(*args: Any, **kwargs: Any) -> Any:
        # Some lead through a primitive back to the operator itself.
        active = _decomposing.__dict__.setdefault("families", set())
        if family in active:
            return run_on_cpu(op, args, kwargs)
        active.add(family)
        try:
            return decomposition(*args, **kwargs)
        finally:
            active.discard(family)

    return run


def _plain_forms(op: Any) -> Iterator[Any]:
    """The operators that return what `op` writes to its arguments."""

    def signature(one: Any) -> list[tuple[str, str]]:
        options = ("dtype", "layout", "device", "pin_memory", "generator")
        kept = [a for a in schema_of(one).arguments if not a.is_out and a.name not in options]
        return [(a.name, str(a.type)) for a in kept]

    packet = getattr(aten, _name(op) if _outs(op) else _name(op).removesuffix("_"), None)
    for overload in packet.overloads() if packet and op.namespace == "aten" else ():
        other = getattr(packet, overload)
        if not schema_of(other).is_mutable and signature(other) == signature(op):
            yield other


def _write(target: Any, result: Any, resizes: bool) -> Any:
    if not torch.can_cast(result.dtype, target.dtype):
        raise _core.Error(
            f"result type {result.dtype} can't be cast to the output type {target.dtype}"
        )
    if target.device.type != NAME:
        raise _core.Error(
            f"Expected all tensors to be on the same device, but one is on {target.device}"
        )
    if not resizes and target.shape != result.shape:
        raise _core.Error(f"the output has the shape {target.shape}, but the result {result.shape}")
    return target.resize_(result.shape).copy_(result)


def _writing_form(op: Any, plain: Any, kernel: Kernel) -> Kernel:
    outs = _outs(op)
    names = {argument.name for argument in schema_of(plain).arguments}

    def in_place(target: Any, *args: Any, **kwargs: Any) -> Any:
        return _write(target, kernel(target, *args, **kwargs), resizes=False)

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
        pairs = zip(tree_leaves(targets), tree_leaves(kernel(*args, **kwargs)), strict=True)
        written = tuple(_write(target, result, resizes=True) for target, result in pairs)
        return None if not schema_of(op).returns else written[0] if len(outs) == 1 else written

    return to_out if outs else in_place


@functools.cache
def _own_kernel(op: Any) -> Kernel | None:
    if _is_defined(op):
        return _core_kernel(op)
    if op in COMPOSITES:
        return COMPOSITES[op]
    for plain in _plain_forms(op) if _outs(op) or _writes_self(op) else ():
        if (kernel := _own_kernel(plain)) is not None:
            return _writing_form(op, plain, kernel)
    decomposition = _private.decompositions.get(op)
    return _decomposed(op, decomposition) if decomposition and not _outs(op) else None


def _any_operator(op: Any, *args: Any, **kwargs: Any) -> Any:
    kernel = _own_kernel(op)
    return run_on_cpu(op, args, kwargs) if kernel is None else kernel(*args, **kwargs)


def _whole_unless_watched(op: Any) -> Kernel:
    def otherwise(_: _core.Error | None, *args: Any, **kwargs: Any) -> Any:
        return op.decompose(*args, **kwargs)

    whole = _core.Kernel(str(op), "T", -1, otherwise)

    def run(*args: Any, **kwargs: Any) -> Any:
        # The fifth argument of attention is its dropout, which must follow the seed.
        draws = op is aten.scaled_dot_product_attention.default and any(args[4:5])
        return (op.decompose if draws or _private.is_watched(args) else whole)(*args, **kwargs)

    return run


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
        if _is_defined(op) and _takes_tensors(op) and not _private.is_composite(op):
            _private.implement(op, _core_kernel(op))
    for op, kernel in COMPOSITES.items():
        _private.implement(op, kernel)
    wholes = [getattr(aten, name).default for name in _WHOLE]
    for op, kernel in (DIFFERENTIATED | {op: _whole_unless_watched(op) for op in wholes}).items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            _private.implement(op, kernel, key)
