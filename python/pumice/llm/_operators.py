"""The operators of a step that the core implements. `_reference` has what they compute.

Those that remember have a state of their own at each call in the graph.
"""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("pumice", "FRAGMENT")


def _define(schema: str, fake: Callable[..., Any]) -> None:
    torch.library.register_fake(f"pumice::{_library.define(schema)}", fake, lib=_library)


_define(
    "cached(Tensor rows, Tensor position, SymInt length, int window, int head) -> Tensor",
    lambda rows, position, length, window, head: rows.new_empty(length, rows.shape[1]),
)
_define(
    "preceded(Tensor rows, int count) -> Tensor",
    lambda rows, count: rows.new_empty(count + rows.shape[0], rows.shape[1]),
)
_define(
    "linear_recurrence(Tensor query, Tensor key, Tensor value, Tensor decay, Tensor? rate)"
    " -> Tensor",
    lambda query, key, value, decay, rate: value.new_empty(value.shape),
)
_define(
    "expert_linear(Tensor input, Tensor weight, Tensor experts) -> Tensor",
    lambda input, weight, experts: input.new_empty(*experts.shape, weight.shape[1]),
)
_define(
    "sink_attention(Tensor query, Tensor key, Tensor value, Tensor attn_mask, Tensor sinks,"
    " float scale) -> Tensor",
    lambda query, key, value, *_: query.new_empty(*query.shape[:-1], value.shape[-1]),
)
_define(
    "beyond(Tensor position, int length) -> Tensor",
    lambda position, length: position.new_empty((), dtype=torch.bool),
)

OPERATORS = torch.ops.pumice
