"""What `torch.compile` believes of the device's strides and aliasing.

It learns them from fake tensors and from decompositions, and both depart from the CPU's kernels.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._fx import has_strides, inverse
from . import _private
from ._kernels import has_stride_rule
from ._private import NAME, tree_leaves, tree_map
from ._strides import ROW_MAJOR, rule_for, stand_in

aten = torch.ops.aten

_SIZE_FROM_DATA = 3  # Orders of axes are the same for every size above 1.
# Their side results have the CPU's sizes here, where fake tensors would have CUDA's.
_SIZED_BY_DEVICE = (aten._embedding_bag.default, aten._embedding_bag_forward_only.default)


def _example(value: Any) -> Any:
    """What a symbolic number or tensor stands for in the traced call. This adds no guard."""
    if isinstance(value, torch.Tensor):
        sizes, strides = ([_example(n) for n in part] for part in (value.shape, value.stride()))
        return stand_in(sizes, strides, value.dtype)
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return _private.example_of(value, _SIZE_FROM_DATA)
    return value


def _is_strided_here(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.device.type == NAME and x.layout == torch.strided


def _on_cpu(value: Any) -> Any:
    return value.cpu() if torch.is_tensor(value) else value


def _rearranged(op: Any, args: Any, kwargs: Any, results: Any, move: Callable[..., Any]) -> Any:
    """`move` gets each result that `op` would lay out otherwise, and the order of its axes."""
    if not any(map(_is_strided_here, tree_leaves(results))) or not has_stride_rule(op):
        return results
    with _private.without_modes():
        args, kwargs, examples = tree_map(_example, (args, kwargs, results))
        rule = rule_for(op)
        arrangement = rule(*args, **kwargs) if rule else ROW_MAJOR

    def fitted(x: Any, example: Any) -> Any:
        if not _is_strided_here(x) or not example.numel():
            return x
        if has_strides(example, arrangement.strides_for(example.shape)):
            return x
        return move(x, arrangement.order if len(arrangement.order) == x.dim() else range(x.dim()))

    return tree_map(fitted, results, examples)


def _with_our_strides(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(dispatch)
    def method(mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        def empty(x: Any, order: Any) -> Any:
            with mode:
                return torch.empty_permuted(x.shape, list(order), dtype=x.dtype, device=x.device)

        if op in _SIZED_BY_DEVICE and _is_strided_here(args[0]):
            with mode:
                results = op(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
                return tuple(result.to(args[0].device) for result in results)
        return _rearranged(op, args, kwargs, dispatch(mode, op, types, args, kwargs), empty)

    return method


def keeping_strides(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    def copied(x: Any, order: Any) -> Any:
        stored = x.permute(list(order)).clone(memory_format=torch.contiguous_format)
        return stored.permute(inverse(order))

    def steps(*args: Any, **kwargs: Any) -> Any:
        return _rearranged(op, args, kwargs, decomposition(*args, **kwargs), copied)

    return steps


def _split_into_views(x: Any, sizes: Any, dim: int = 0) -> list[Any]:
    """Unlike the results of `split`, these may be written to."""
    lengths = [part.shape[dim] for part in x.split(sizes, dim)]
    return [x.narrow(dim, sum(lengths[:i]), length) for i, length in enumerate(lengths)]


def _gru_cell_results(_input: Any, _hidden: Any, state: Any, *_: Any) -> Any:
    return state.new_empty(state.shape), state.new_empty(state.shape[0], 5 * state.shape[1])


def _gru_cell_gradients(given: Any, *_: Any) -> Any:
    batch, width = given.shape
    shapes = (batch, 3 * width), (batch, 3 * width), (batch, width), (3 * width,), (3 * width,)
    return tuple(given.new_empty(shape) for shape in shapes)


def register() -> None:
    for op, shapes in (
        (aten._thnn_fused_gru_cell.default, _gru_cell_results),
        (aten._thnn_fused_gru_cell_backward.default, _gru_cell_gradients),
    ):
        _private.implement_meta(op, shapes)
    mode = _private.fake_mode
    mode._dispatch_impl = _with_our_strides(mode._dispatch_impl)
    for op in _private.decompositions:
        if "upsample" in str(op) and (steps := _private.traced_form(op)):
            _private.trace_as(op, keeping_strides(op, steps))
    # These would be traced as copies.
    _private.trace_as(aten.dropout.default, _private.composite_kernel(aten.dropout.default))
    _private.trace_as(aten.unsafe_split.Tensor, _split_into_views)
    _private.trace_as(aten.unsafe_split_with_sizes.default, _split_into_views)
