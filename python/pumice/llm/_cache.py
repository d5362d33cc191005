"""The `Cache` that a model is given in a step. It holds nothing, and calls the operators."""

import math
from typing import Any

import torch
from transformers import Cache, cache_utils

FULL = 0  # the window of attention that sees every position

_WINDOW_SETTINGS = {
    "sliding_attention": "sliding_window",
    "hybrid_sliding": "sliding_window",
    "chunked_attention": "attention_chunk_size",
}


def configured_windows(config: Any) -> list[int]:
    """The window of each layer, if the model masks as its configuration says."""
    text = config.get_text_config(decoder=True)
    kinds, _ = cache_utils.get_layer_types_and_kwargs(text)
    return [getattr(text, _WINDOW_SETTINGS.get(kind, ""), None) or FULL for kind in kinds]


class StepCache(Cache):
    """`lengths` has the number of rows that attention gets, for each window."""

    is_compileable = True

    def __init__(
        self, operators: Any, position: Any, windows: list[int], lengths: dict[int, Any]
    ) -> None:
        super().__init__(layers=[])
        self._operators = operators
        self._position = position
        self._start = position.long()
        self._windows = windows
        self._lengths = lengths
        self.stored_windows: set[int] = set()
        self.masked_windows: set[int] = set()

    def _window(self, layer: int) -> int:
        return self._windows[layer] if layer < len(self._windows) else FULL

    @property
    def is_sliding(self) -> list[bool]:
        """A plain causal mask takes the sizes of the first False, so there always is one."""
        return [*map(bool, self._windows), False]

    @property
    def is_linear(self) -> list[bool]:
        """Any layer can give the sizes of a mask."""
        return [False] * len(self.is_sliding)

    is_dummy = is_linear

    def update(self, keys: Any, values: Any, layer_idx: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        """A position's keys and values are side by side in a row."""
        window = self._window(layer_idx)
        self.stored_windows.add(window)
        parts = [part[0].transpose(0, 1) for part in (keys, values)]
        new = torch.cat([part.flatten(1) for part in parts], 1)
        head = math.gcd(keys.shape[-1], values.shape[-1])
        rows = self._operators.cached(new, self._position, self._lengths[window], window, head)
        halves = rows.split([part.shape[1:].numel() for part in parts], 1)
        keys, values = (
            half.unflatten(1, part.shape[1:]).transpose(0, 1)[None]
            for half, part in zip(halves, parts, strict=True)
        )
        return keys, values

    def update_conv_state(self, conv_states: Any, *_: Any, conv_kernel_size: int, **__: Any) -> Any:
        rows = self._operators.preceded(conv_states[0].transpose(0, 1), conv_kernel_size - 1)
        return rows.transpose(0, 1)[None]

    def update_recurrent_state(self, *_: Any, **__: Any) -> None:
        """`linear_recurrence` has kept it."""

    def has_previous_state(self, *_: Any, **__: Any) -> bool:
        """So that a layer takes its path for any number of tokens."""
        return False

    def get_conv_state(self, *_: Any, **__: Any) -> None:
        """Later versions of `transformers` ask for the previous state itself."""

    get_recurrent_state = get_conv_state

    def get_recurrent_states_to_keep(self, *_: Any, **__: Any) -> int:
        return 0

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self._start

    def get_mask_sizes(self, query_length: Any, layer_idx: int) -> tuple[Any, Any]:
        window = self._window(layer_idx)
        self.masked_windows.add(window)
        first = (self._start - (window - 1)).clamp(min=0) if window else 0
        # Models also make masks that none of their layers use.
        return self._lengths.get(window, query_length), first

    def get_max_length(self, layer_idx: int | None = None) -> Any:
        return self._lengths.get(FULL if layer_idx is None else self._window(layer_idx), -1)
