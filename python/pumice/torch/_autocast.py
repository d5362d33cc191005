"""torch.autocast("vulkan"), with the policies that PyTorch documents for CUDA."""

from collections.abc import Callable
from typing import Any

import torch

from . import _private
from ._private import NAME

_KEY = "AutocastPrivateUse1"
_LOWER = """
    _convolution addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum gru_cell
    linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention
"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity dist erfinv exp expm1 frobenius_norm group_norm hinge_embedding_loss
    huber_loss kl_div l1_loss layer_norm log log10 log1p log2 logsumexp margin_ranking_loss
    mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss nll_loss2d
    nuclear_norm pdist poisson_nll_loss pow reciprocal renorm rsqrt sinh smooth_l1_loss
    soft_margin_loss softplus tan triplet_margin_loss cumprod cumsum linalg_matrix_norm
    linalg_vector_norm log_softmax norm prod softmax sum upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d
    upsample_bicubic2d
"""
_WIDEST = (
    "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
)


def _is_eligible(value: Any) -> bool:
    return bool(
        isinstance(value, torch.Tensor)
        and value.is_floating_point()
        and value.dtype != torch.float64
        and value.device.type == NAME
    )


def _converted(value: Any, dtype: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_converted(entry, dtype) for entry in value]
    return value.to(dtype) if _is_eligible(value) else value


def _widest(args: Any) -> Any:
    lower = torch.get_autocast_dtype(NAME)
    wide = any(_is_eligible(x) and x.dtype != lower for x in _private.tree_leaves(args))
    return torch.float32 if wide else lower


def _casting(op: Any, policy: Callable[[Any], Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        dtype = policy(args)
        with _private.without_autocast():
            named = {name: _converted(value, dtype) for name, value in kwargs.items()}
            return op(*_converted(args, dtype), **named)

    return run


def widen(op: Any) -> None:
    """Has it compute in float32, and give floats in the type of its first argument."""
    wide = _casting(op, lambda _: torch.float32)

    def run(first: Any, *args: Any) -> Any:
        return _private.tree_map(lambda x: _converted(x, first.dtype), wide(first, *args))

    _private.implement(op, run, _KEY)


def register() -> None:
    _private.implement_the_rest(torch.library.fallthrough_kernel, _KEY)
    policies: dict[str, Callable[[Any], Any]] = {
        _LOWER: lambda _: torch.get_autocast_dtype(NAME),
        _FLOAT32: lambda _: torch.float32,
        _WIDEST: _widest,
    }
    everything = set(_private.operator_names())
    for names, policy in policies.items():
        for packet in (getattr(torch.ops.aten, name) for name in names.split()):
            for op in (getattr(packet, overload) for overload in packet.overloads()):
                if op.name() in everything and not _private.schema_of(op).is_mutable:
                    _private.implement(op, _casting(op, policy), _KEY)
