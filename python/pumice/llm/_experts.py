"""A layer of experts in terms of `expert_linear`."""

from typing import Any

import torch

from ._parameters import Parameters
from ._weights import Operation, Recipe, aten


def is_experts(module: Any) -> bool:
    """Whether its class has the decorator `use_experts_implementation`."""
    return hasattr(module, "_apply_gate") and hasattr(module, "is_transposed")


def _is(recipe: Any, operator: Any) -> bool:
    return isinstance(recipe, Operation) and recipe.operator is operator


def _swaps_matrix_axes(recipe: Any) -> bool:
    if _is(recipe, aten.permute.default):
        return [axis % 3 for axis in recipe.args[1]] == [0, 2, 1]
    return _is(recipe, aten.transpose.int) and {axis % 3 for axis in recipe.args[1:]} == {1, 2}


def _joined_axis(recipe: Any) -> int:
    return int(recipe.args[1]) % len(recipe.shape) if len(recipe.args) > 1 else 0


def _parts(recipe: Any, transposed: bool) -> tuple[list[Recipe], bool, bool] | None:
    """The weights whose outputs these join, whether they are transposed, and if they interleave."""
    while _swaps_matrix_axes(recipe):
        recipe, transposed = recipe.args[0], not transposed
    outputs = 2 if transposed else 1
    if _is(recipe, aten.cat.default) and _joined_axis(recipe) == outputs:
        return recipe.args[0], transposed, False
    if _is(recipe, aten.reshape.default) and _is(stack := recipe.args[0], aten.stack.default):
        parts, axis = stack.args[0], _joined_axis(stack)
        shape = list(recipe.shape)
        shape[outputs] //= len(parts)
        if list(parts[0].shape) == shape and axis in (outputs, outputs + 1):
            return parts, transposed, axis > outputs
    return None


def experts_forward(
    operators: Any,
    parameters: Parameters | None,
    module: Any,
    hidden_states: Any,
    top_k_index: Any,
    top_k_weights: Any,
) -> Any:
    experts = top_k_index.long()

    def linear(rows: Any, weight: Any, transposed: bool) -> Any:
        weight = weight.transpose(1, 2) if transposed else weight
        return operators.expert_linear(rows.to(weight.dtype), weight, experts)

    def projected(rows: Any, name: str) -> Any:
        # Parts may be quantized in different formats, so their results are joined instead.
        if parameters and (split := _parts(parameters.recipe(module, name), module.is_transposed)):
            parts, transposed, interleave = split
            results = [linear(rows, parameters.replayed(part), transposed) for part in parts]
            result = torch.stack(results, -1).flatten(2) if interleave else torch.cat(results, -1)
        else:
            result = linear(rows, getattr(module, name), module.is_transposed)
        return result + getattr(module, f"{name}_bias")[experts] if module.has_bias else result

    if module.has_gate:
        inner = module._apply_gate(projected(hidden_states[:, None], "gate_up_proj"))
    else:
        inner = module.act_fn(projected(hidden_states[:, None], "up_proj"))
    weighted = projected(inner, "down_proj") * top_k_weights[:, :, None]
    return weighted.sum(1).to(hidden_states.dtype)
