"""Flash attention with its backward pass."""

import math
from typing import Any

import torch

from .._attention import follows_query
from .._fx import memory_order
from .._untraced import untraced
from ._operators import FLOATS, define, gradients, takes_plain_steps

_LARGEST_HEAD = 512
_LITTLE_WORK = 1 << 17  # multiplications
_CHANCES = 1 << 24
_WORD = (1 << 32) - 1


def _scrambled(a: Any, b: Any) -> Any:
    bits = (a ^ b) & _WORD
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = ((bits ^ (bits >> shift)) * factor) & _WORD
    return bits ^ (bits >> 16)


def kept(sizes: Any, seed: Any, dropout: float) -> Any:
    """The weights that dropout keeps, as AttentionCall::kept has them."""
    rows = torch.arange(math.prod(sizes[:-1]), device=seed.device).view(*sizes[:-1], 1)
    keys = torch.arange(sizes[-1], device=seed.device)
    bits = _scrambled(_scrambled(rows, seed[0]), _scrambled(keys, seed[1]))
    return bits & (_CHANCES - 1) >= int(dropout * _CHANCES)


def _plain(query: Any, key: Any, value: Any, mask: Any, seed: Any, *how: Any) -> Any:
    dropout, causal, scale = how[:3]
    key, value = (
        x.float().repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value)
    )
    scores = query.float() @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    top = scores.detach().amax(-1, keepdim=True).nan_to_num(math.nan, math.inf, 0)
    weights = (scores - top).exp()
    total = weights.sum(-1, keepdim=True)
    weights = weights / total.masked_fill(total == 0, 1)
    if seed is not None:
        weights = weights * kept(weights.shape, seed, dropout) * (dropout < 1 and 1 / (1 - dropout))
    return (weights @ value).to(query.dtype), torch.cat([top, total], -1).reshape(-1, 2)


def _empty(query: Any, _key: Any, value: Any, *how: Any) -> Any:
    rows = query.shape[:-1]
    result = torch.empty_like(query) if how[-1] else query.new_empty(*rows, value.shape[-1])
    return result, query.new_empty(math.prod(rows), 2, dtype=torch.float32)


def _plain_backward(upstream: Any, *args: Any) -> Any:
    return gradients(lambda *inputs: _plain(*inputs, *args[3:8])[0], args[:3], upstream)


def _empty_gradients(_upstream: Any, *args: Any) -> Any:
    """They lie as the query does, so that the views before it have nothing to copy."""
    order = memory_order(args[0])
    return tuple(
        torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device) if wanted else None
        for x, wanted in zip(args[:3], args[-1], strict=True)
    )


_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Tensor? seed, float dropout_p, "
    "bool is_causal, float? scale, bool enable_gqa"
)
_forward = define(f"attention({_ARGUMENTS}, bool like_query) -> (Tensor, Tensor)", _plain, _empty)
_backward = define(
    f"attention_backward(Tensor grad_output, {_ARGUMENTS}, Tensor result, Tensor statistics, "
    "bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    _plain_backward,
    _empty_gradients,
)


class _Attention(torch.autograd.Function):
    @staticmethod
    @untraced
    def forward(ctx: Any, *args: Any) -> Any:
        result, statistics = _forward(*args)
        ctx.save_for_backward(*args[:5], result, statistics)
        ctx.how = args[5:9]
        return result

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Any) -> Any:
        *inputs, result, statistics = ctx.saved_tensors
        backward = _plain_backward if takes_plain_steps() else _backward
        found = backward(upstream, *inputs, *ctx.how, result, statistics, ctx.needs_input_grad[:3])
        return *found, *[None] * 7


def _suits(query: Any, key: Any, value: Any, mask: Any, grouped: bool) -> bool:
    parts = (query, key, value)
    return (
        query.dtype in FLOATS
        and all(x.dtype == query.dtype and x.device == query.device for x in parts)
        and all(not x.is_nested and 3 <= x.dim() == query.dim() < 8 for x in parts)
        and all(2 <= int(x.shape[-1]) <= _LARGEST_HEAD and x.numel() != 0 for x in parts)
        and (query.shape[:-3], query.shape[-1]) == (key.shape[:-3], key.shape[-1])
        and key.shape[:-1] == value.shape[:-1]
        and key.shape[-2] > 1
        and (query.shape[-3] == key.shape[-3] or (grouped and query.shape[-3] % key.shape[-3] == 0))
        and (mask is None or _suits_mask(mask, query, key))
    )


def _suits_mask(mask: Any, query: Any, key: Any) -> bool:
    scores = (*query.shape[:-1], key.shape[-2])
    return (
        not (mask.requires_grad and torch.is_grad_enabled())
        and mask.dtype in (torch.bool, torch.float32, query.dtype)
        and mask.device == query.device
        and 2 <= mask.dim() <= query.dim()
        and all(
            own in (1, full) for own, full in zip(mask.shape, scores[-mask.dim() :], strict=True)
        )
    )


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    is_usual = 0 <= dropout_p <= 1 and not (is_causal and attn_mask is not None)
    if not (is_usual and _suits(query, key, value, attn_mask, enable_gqa)):
        return NotImplemented
    seed = None
    if dropout_p:
        seed = torch.randint(2**31 - 1, (2,), dtype=torch.int32, device=query.device)
    like_query = follows_query(query, key, value, attn_mask, dropout_p, enable_gqa=enable_gqa)
    how = float(dropout_p), is_causal, scale, enable_gqa, like_query
    # A result in 16 bits costs the gradients of sharp attention some digits. That is worth it for
    # speed alone, and PyTorch's flash kernels too pay it only with four axes.
    work = query.numel() * key.shape[-2]
    is_wide = query.dim() != 4 or (isinstance(work, int) and work <= _LITTLE_WORK)
    parts = (x.float() if is_wide else x for x in (query, key, value))
    # The backward pass needs the result. Outside the CPU's flash kernel, a caller may write to it.
    return _Attention.apply(*parts, attn_mask, seed, *how).to(query.dtype, copy=not like_query)
