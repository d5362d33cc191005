"""Operators that PyTorch would take apart, into more steps or with results that nobody reads."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _core, _fused
from .._attention import follows_query, with_strides
from .._fx import memory_order
from .._untraced import untraced
from . import _private
from ._checks import check_for
from ._errors import check_memory
from ._fallback import explaining
from ._strides import ROW_MAJOR, like_first, manner_of, rule_for
from ._transformer import FAST_PATH

Kernel = Callable[..., Any]
aten = torch.ops.aten

_ATTENTION = aten.scaled_dot_product_attention.default


def _whole(op: Any, in_parts: Kernel, strides: Any) -> Kernel:
    check = check_for(op)
    return _core.Kernel(
        str(op),
        "T",
        -1,
        untraced(lambda _, *args, **kwargs: in_parts(*args, **kwargs)),
        strides=strides,
        check=check and untraced(explaining(op, check)),
        manner=manner_of(op),
    )


def _whole_unless_watched(op: Any) -> Kernel:
    whole = _whole(op, op.decompose, rule_for(op))
    return lambda *args, **kwargs: (op.decompose if _private.is_watched(args) else whole)(
        *args, **kwargs
    )


def _register_linear() -> None:
    """Autograd has one node for a device's own kernel, where the parts would take four."""
    op = aten.linear.default
    whole = _whole(op, op.decompose, None)
    _private.implement(op, whole)

    def run(with_autograd: Kernel, keys: Any, *args: Any) -> Any:
        if not _private.is_watched(args):
            return whole(*args)
        x, weight, bias = (*args, None)[:3]
        # That node saves both, so it is only for where the parts would too.
        suits = x.requires_grad and weight.requires_grad and x.dtype in _fused.FLOATS
        is_usual = weight.dim() == 2 <= x.dim() < 8 and (
            bias is None or bias.shape == weight.shape[:1]
        )
        if suits and is_usual and _private.only_autograd_watches(args):
            return with_autograd(keys, *args)
        return op.decompose(*args)

    _private.implement_before_autograd(op, run)


def _fused_or(fused: Kernel, in_parts: Kernel) -> Kernel:
    def run(*args: Any, **kwargs: Any) -> Any:
        result = fused(*args, **kwargs) if _private.allows_fused(args) else NotImplemented
        return in_parts(*args, **kwargs) if result is NotImplemented else result

    return run


def _attention() -> Kernel:
    def in_parts(*args: Any, **kwargs: Any) -> Any:
        return with_strides(_ATTENTION.decompose(*args, **kwargs), *args, **kwargs)

    def strides(*args: Any, **kwargs: Any) -> _core.Arrangement:
        return like_first(args[0]) if follows_query(*args, **kwargs) else ROW_MAJOR

    whole = _whole(_ATTENTION, in_parts, untraced(strides))
    training = _fused_or(_fused.attention, in_parts)

    def run(*args: Any, **kwargs: Any) -> Any:
        # The fifth argument is the dropout, which must follow the seed.
        return (training if any(args[4:5]) or _private.is_watched(args) else whole)(*args, **kwargs)

    return run


def _own_kernel(op: Any, plain: Kernel) -> Kernel:
    @untraced
    def otherwise(error: _core.Error | None, *args: Any) -> Any:
        if error is not None:
            check_memory(error)
            if not isinstance(error, _core.UnsupportedError):
                raise error
        return plain(*args)

    strides: dict[str, Kernel] = {
        "attention": lambda query, *rest: like_first(query) if rest[-1] else ROW_MAJOR,
        "attention_backward": lambda _, query, *rest: _core.Arrangement(memory_order(query)),
    }
    schema = _private.schema_of(op)
    last = len(schema.arguments) - 1
    return _core.Kernel(
        str(op),
        "T" * len(schema.returns),
        last if schema.arguments[last].name == "output_mask" else -1,
        otherwise,
        strides=untraced(strides.get(op.name().removeprefix("pumice::"))),
    )


def register() -> None:
    kernels = FAST_PATH | {_ATTENTION: _attention()}
    for name in ("batch_norm", "layer_norm", "max_pool1d", "max_pool2d"):
        op = getattr(aten, name).default
        kernels[op] = _whole_unless_watched(op)
    loss = aten.cross_entropy_loss.default
    kernels[loss] = _fused_or(_fused.cross_entropy, loss.decompose)
    for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        op = getattr(aten, cell).input
        kernels[op] = _fused_or(
            functools.partial(_fused.recurrent, cell), _private.composite_kernel(op)
        )
    for op, kernel in kernels.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            _private.implement(op, kernel, key)
    _register_linear()
    for op, plain in _fused.PLAIN.items():
        _private.implement(op, _own_kernel(op, plain))
