"""Checking, before a model is exported, that its steps give the logits of its whole pass."""

from contextlib import suppress
from typing import Any

import torch

from ._cache import FULL, configured_windows
from ._forward import Forward, whole_logits
from ._parameters import holding
from ._reference import Reference
from ._stand_ins import stand_ins

_STEPS = ((0, 3), (3, 5), (5, 6))
_TOKENS = _STEPS[-1][1]
_ATTEMPTS = 3  # Rounding may send a token to another expert.
_CACHED_ELEMENTS = 1 << 17


def _cache_length(model: Any) -> int:
    """A model that takes its position from the length of the keys fails only with a long cache."""
    width = int(model.get_input_embeddings().weight.shape[1])
    return min(max(_CACHED_ELEMENTS // width, 32), 2048)


def _in_steps(model: Any, windows: list[int], ids: Any) -> tuple[Any, set[int]]:
    forward, operators, longest = Forward(model, windows), Reference(_TOKENS), _cache_length(model)
    for start, end in _STEPS:
        # No two windows have one length, so a layer that has another's mask fails.
        lengths = {
            window: min(longest - i, window - 1 + end - start) if window else longest
            for i, window in enumerate(sorted({FULL, *windows}))
        }
        position = torch.tensor(start, dtype=torch.int32, device=ids.device)
        operators.begin_step()
        logits, cache = forward(operators, ids[:, start:end], position, lengths)
    if cache.stored_windows - cache.masked_windows - {FULL}:
        raise ValueError("its masks do not have the windows of its configuration")
    if not operators.states:
        raise ValueError("it does not use the cache that it is given")
    return logits, cache.stored_windows


def _check(model: Any, windows: list[int]) -> set[int]:
    size = model.get_input_embeddings().num_embeddings
    allowed = 1e-3 if model.dtype == torch.float32 else 0.1
    for attempt in range(_ATTEMPTS):
        ids = ((torch.arange(1, _TOKENS + 1, device=model.device) * 37 + attempt) % size)[None]
        stepped, used = _in_steps(model, windows, ids)
        whole = whole_logits(model, ids)
        if not (stepped - whole).norm() > allowed * whole.norm():  # NaN is reported when it runs.
            return used
    raise ValueError("it gives other logits with a cache than without")


def rehearse(model: Any) -> tuple[list[int], list[int]]:
    """Returns each layer's window, and the distinct windows of the layers that have a KV cache."""
    with holding(stand_ins(model)):
        # Full attention's cache serves any mask.
        with suppress(Exception):
            if any(windows := configured_windows(model.config)):
                return windows, sorted(_check(model, windows))
        return [], sorted(_check(model, []))
