"""The strides of attention's result, which PyTorch's decomposition of it does not keep."""

from typing import Any

import torch


def follows_query(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    *_: Any,
    **rest: Any,
) -> bool:
    """Whether the CPU takes its fused kernel, whose result has the axes in the query's order."""
    parts = (query, key, value)
    return (
        not dropout_p
        and all(x.dim() == 4 and x.stride(-1) == 1 and x.shape[2] != 0 for x in parts)
        and all(x.shape[0] == query.shape[0] and x.shape[3] == query.shape[3] for x in parts)
        and key.shape[1] == value.shape[1]
        and (key.shape[1] == query.shape[1] or bool(rest.get("enable_gqa")))
        and (attn_mask is None or (attn_mask.dim() in (2, 4) and not attn_mask.requires_grad))
    )


def with_strides(result: Any, query: Any, *args: Any, **kwargs: Any) -> Any:
    """The result for these arguments, laid out as on the CPU by steps that can be traced."""
    if query.is_nested or query.is_contiguous() or not follows_query(query, *args, **kwargs):
        return result
    order = torch.empty_like(query.detach()).dim_order()
    return result.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])
