"""Replacements for the functions that the recurrent models of `transformers` have in common.

Each takes the operators, and then the arguments of the original. The batch is 1.
"""

import math
from collections.abc import Callable
from typing import Any

from torch.nn import functional
from transformers.activations import ACT2FN


def _convolution(
    _: Any, hidden_states: Any, weight: Any, bias: Any = None, activation: Any = None, **__: Any
) -> Any:
    rows, taps = hidden_states[0].transpose(0, 1).float(), weight.float()
    padded = functional.pad(rows, (0, 0, taps.shape[1] - 1, 0))
    first, *others = (padded.narrow(0, i, rows.shape[0]) * taps[:, i] for i in range(taps.shape[1]))
    result = sum(others, first)
    if bias is not None:
        result = result + bias.float()
    if activation is not None:
        result = ACT2FN[activation](result)
    return result.to(hidden_states.dtype).transpose(0, 1)[None]


def _delta_rule(
    operators: Any,
    query: Any,
    key: Any,
    value: Any,
    g: Any,
    beta: Any,
    *,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Any, Any]:
    """`g` is the log of the decay, for each head or for each element of its keys."""
    dtype = query.dtype
    query, key, value, g, beta = (x[0].float() for x in (query, key, value, g, beta))
    if use_qk_l2norm_in_kernel:
        query, key = (x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (query, key))
    if (group := value.shape[1] // key.shape[1]) > 1:
        query, key = (x.repeat_interleave(group, 1) for x in (query, key))
    decay = g.exp()[:, :, None, None] if g.dim() == 2 else g.exp()[:, :, None]
    result = operators.linear_recurrence(query * query.shape[-1] ** -0.5, key, value, decay, beta)
    return result[None].to(dtype), result.new_empty(0)  # Some models cast the final state.


def _time_steps(dt: Any, bias: Any, softplus: bool) -> Any:
    dt = dt.float() if bias is None else dt.float() + bias.float()
    return functional.softplus(dt) if softplus else dt


def _chunk_scan(
    operators: Any,
    hidden_states: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    *,
    D: Any = None,
    dt_bias: Any = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    **_: Any,
) -> Any:
    values = hidden_states[0].float()
    steps = _time_steps(dt[0], dt_bias, dt_softplus).clamp(*dt_limit)
    key, query = (x[0].float().repeat_interleave(values.shape[1] // x.shape[2], 1) for x in (B, C))
    decay = (A.float() * steps).exp()[:, :, None, None]
    result = operators.linear_recurrence(query, key, values * steps[:, :, None], decay, None)
    if D is not None:
        result = result + D[:, None] * values
    return (result[None], None) if return_final_states else result[None]


def _selective_scan(
    operators: Any,
    hidden_states: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    D: Any = None,
    z: Any = None,
    delta_bias: Any = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    **_: Any,
) -> Any:
    """All channels share their keys, so they are the values of one head."""

    def by_token(channels: Any) -> Any:
        return channels[0].transpose(0, 1)[:, None].float()

    values = by_token(hidden_states)
    steps = _time_steps(by_token(dt), delta_bias, delta_softplus)
    decay = (A.float() * steps[..., None]).exp()
    result = operators.linear_recurrence(by_token(C), by_token(B), values * steps, decay, None)
    if D is not None:
        result = result + values * D
    if z is not None:
        result = result * functional.silu(by_token(z))
    result = result.permute(1, 2, 0)
    return (result, None) if return_last_state else result


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_fn": _convolution,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "mamba2_chunk_scan": _chunk_scan,
    "mamba_selective_scan": _selective_scan,
}
