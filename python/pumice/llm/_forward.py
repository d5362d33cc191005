"""One step of a decoder: from some tokens and their position to the logits of the next."""

import inspect
from typing import Any

import torch

from . import _hooks
from ._cache import StepCache
from ._parameters import Parameters
from ._rope import Frequencies


def _accepted(model: Any, **wishes: Any) -> dict[str, Any]:
    names = inspect.signature(model.forward).parameters
    return {name: value for name, value in wishes.items() if name in names}


def whole_logits(model: Any, ids: Any) -> Any:
    extras = _accepted(model, logits_to_keep=1)
    with _hooks.in_plain_torch(model, ids.shape[1]):
        output = model(input_ids=ids, use_cache=False, return_dict=True, **extras)
    return output.logits[0, -1].float()


class Forward:
    """`windows` has each layer's."""

    def __init__(
        self, model: Any, windows: list[int], parameters: Parameters | None = None
    ) -> None:
        self._model = model
        self._windows = windows
        self._parameters = parameters
        self._frequencies = Frequencies(model)

    def __call__(
        self, operators: Any, ids: Any, position: Any, lengths: dict[int, Any]
    ) -> tuple[Any, StepCache]:
        model = self._model
        cache = StepCache(operators, position, self._windows, lengths)
        positions = (torch.arange(ids.shape[1], device=ids.device) + cache.get_seq_length())[None]
        extras = _accepted(model, position_ids=positions, logits_to_keep=1)
        name = next(iter(_accepted(model, cache=cache, cache_params=cache)), "past_key_values")
        extras[name] = cache
        with (
            _hooks.calling(operators, model, self._parameters),
            self._frequencies.chosen(operators, position),
        ):
            output = model(input_ids=ids, use_cache=True, return_dict=True, **extras)
        return output.logits[0, -1].float(), cache
