"""The fast path that `nn.Transformer` and `nn.MultiheadAttention` take in inference."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .._core import UnsupportedError
from ._private import without_subclasses

aten = torch.ops.aten

_KEY_PADDING = 1  # the mask_type of a mask [batch, keys]


def _attention(
    query: Any,
    key: Any,
    value: Any,
    _width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(2, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip(
            (query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True
        )
    )
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(mask, -torch.inf)
        mask = mask.to(q.dtype)[:, None, None] if mask_type == _KEY_PADDING else mask.to(q.dtype)
    weights = None
    if need_weights:
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        weights = (scores if mask is None else scores + mask).softmax(-1)
        mixed = weights @ v
    else:
        mixed = functional.scaled_dot_product_attention(q, k, v, mask)
    result = functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, weights.mean(1) if weights is not None and average else weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (gelu, norm_first, eps), norms, mlp = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        return _attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Any) -> Any:
        hidden = (functional.gelu if gelu else functional.relu)(functional.linear(x, *mlp[:2]))
        return functional.linear(hidden, *mlp[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x.contiguous()


class _Padded(torch.Tensor):
    """Stands for the nested tensor that `nn.TransformerEncoder` makes of a padded batch.

    It allows only what treats each position alone, and attention, to which it adds its mask.
    """

    padding: Any

    _ALLOWED = frozenset(
        {"__get__", "add", "dim", "dropout", "gelu", "layer_norm", "linear", "relu", "size"}
        | {"is_floating_point", "multi_head_attention_forward", "to_padded_tensor", "transpose"}
    )

    @classmethod
    def of(cls, x: Any, padding: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        padded = x.as_subclass(cls)
        padded.padding = padding
        return padded

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.__name__, dict(kwargs or {})
        if name not in cls._ALLOWED:
            raise UnsupportedError(
                f"vulkan has no nested tensors for {name}; give nn.TransformerEncoder "
                "enable_nested_tensor=False"
            )
        padding = next(x.padding for x in args if isinstance(x, cls))
        with without_subclasses():
            args = [x.as_subclass(torch.Tensor) if isinstance(x, cls) else x for x in args]
            if name == "to_padded_tensor":
                return args[0].masked_fill(padding[..., None], args[1])
            if name == "multi_head_attention_forward":
                result, weights = function(*args, **kwargs | {"key_padding_mask": padding})
                return cls.of(result, padding), weights
            return cls.of(function(*args, **kwargs), padding)


def _is_left_aligned(_: Any, kept: Any) -> bool:
    return not (kept[:, 1:] & ~kept[:, :-1]).any()


def _nested_from_mask(x: Any, kept: Any, mask_check: bool = True) -> Any:
    if mask_check and not _is_left_aligned(x, kept):
        raise RuntimeError("Mask must be left-aligned without gaps")
    lengths = kept.cumprod(1).sum(1, keepdim=True)
    return _Padded.of(x.clone(), torch.arange(x.shape[1], device=x.device) >= lengths)


FAST_PATH: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._nested_tensor_from_mask_left_aligned.default: _is_left_aligned,
    aten._nested_tensor_from_mask.default: _nested_from_mask,
}
