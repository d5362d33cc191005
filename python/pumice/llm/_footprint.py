"""How much memory a model's weights take, before it is exported."""

import math
from typing import Any

import torch

from ._experts import is_experts
from ._kinds import text_side
from ._weights import Lazy, Source, sources_of

_LEAST_QUANTIZED_ROW = 16


def _size(weight: Any, bits: float | None) -> int:
    is_quantized = isinstance(weight, Source) and weight.format is not None
    is_matrix = len(weight.shape) > 1 and weight.shape[-1] >= _LEAST_QUANTIZED_ROW
    if bits and is_matrix and not is_quantized:
        return int(math.prod(weight.shape) * bits / 8)
    return int(weight.nbytes)


def resident_and_movable(model: Any, bits: float | None) -> tuple[int, int]:
    resident: dict[Any, int] = {}
    movable: dict[Any, int] = {}
    for module in text_side(model):
        sizes = (
            movable if is_experts(module) or isinstance(module, torch.nn.Embedding) else resident
        )
        for tensor in module.parameters(recurse=False):
            for weight in sources_of(tensor.recipe) if isinstance(tensor, Lazy) else [tensor]:
                sizes[weight] = _size(weight, bits)
    return sum(resident.values()), sum(movable[x] for x in movable.keys() - resident.keys())
