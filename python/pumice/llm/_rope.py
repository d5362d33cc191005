"""Rotary embeddings whose frequencies depend on the length of the sequence."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from ._parameters import holding


def _varying(model: Any) -> Iterator[tuple[Any, str | None, str]]:
    """Each such module, with the type of layer that it is for, if any, and its kind of scaling."""
    for module in model.modules():
        kinds = vars(module).get("rope_type")
        for layer_type, kind in (kinds if isinstance(kinds, dict) else {None: kinds}).items():
            varies = isinstance(kind, str) and (kind == "longrope" or "dynamic" in kind)
            if varies and hasattr(module, _name(layer_type, "original_inv_freq")):
                yield module, layer_type, kind


def _name(layer_type: str | None, name: str) -> str:
    return f"{layer_type}_{name}" if layer_type else name


def unscaled_length(model: Any) -> int | None:
    """Beyond this, dynamic scaling changes the frequencies with each token."""
    ends = [module.original_max_seq_len for module, _, kind in _varying(model) if "dynamic" in kind]
    return min(ends, default=None)


class Frequencies:
    def __init__(self, model: Any) -> None:
        self._modules = list(_varying(model))
        self._long: dict[tuple[Any, str | None], tuple[int, Any]] = {}
        for module, layer_type, kind in self._modules:
            if kind == "longrope":
                settings = module.config.rope_parameters
                length = settings.get(layer_type, settings)["original_max_position_embeddings"]
                long, _ = ROPE_INIT_FUNCTIONS[kind](
                    module.config, seq_len=length + 1, layer_type=layer_type
                )
                self._long[module, layer_type] = length, long.to(model.device)

    @contextmanager
    def chosen(self, operators: Any, position: Any) -> Iterator[None]:
        """In this context the modules have the frequencies for the step, and leave them alone."""
        with ExitStack() as stack:
            for module, layer_type, _ in self._modules:
                values = getattr(module, _name(layer_type, "original_inv_freq"))
                if (module, layer_type) in self._long:
                    length, long = self._long[module, layer_type]
                    values = torch.where(operators.beyond(position, length), long, values)
                fixed = module.rope_type | {layer_type: "default"} if layer_type else "default"
                stack.enter_context(mock.patch.object(module, "rope_type", fixed))
                stack.enter_context(holding({(module, _name(layer_type, "inv_freq")): values}))
            yield
