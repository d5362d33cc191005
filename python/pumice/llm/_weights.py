"""Weights that stay in their files: tensors without data, which record what is done to them."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._core import UnsupportedError

aten = torch.ops.aten

BLOCKS_THEN_SCALES = "MXFP4_APART"

_COPIES = {aten.detach.default, aten.alias.default, aten.clone.default, aten.lift_fresh.default}
_RESHAPES = {aten.view.default, aten._unsafe_view.default}
_JOINS = {aten.cat.default, aten.stack.default}
_REARRANGEMENTS = {aten.reshape.default, aten.transpose.int, aten.permute.default, *_JOINS}
_FACTORIES = {aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like, aten.rand_like}
_COMPARED_AT_ONCE = 1 << 20


class NeedsDataError(UnsupportedError):
    """An operation on a lazy tensor cannot be put off."""


@dataclass(frozen=True)
class Source:
    """A contiguous tensor, whose bytes are the pieces `(path, offset, size)` end to end.

    With a `format` it is quantized along its last axis, and `shape` and `dtype` are as decoded.
    """

    pieces: tuple[tuple[str | os.PathLike[str], int, int], ...]
    shape: tuple[int, ...]
    dtype: Any
    format: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "pieces", tuple(map(tuple, self.pieces)))
        object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def nbytes(self) -> int:
        return sum(size for _, _, size in self.pieces)


@dataclass(frozen=True, eq=False)
class Operation:
    """An operator, with recipes among its arguments. `output` picks one of several results."""

    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    shape: tuple[int, ...]
    dtype: Any
    output: int | None = None


Recipe = Source | Operation


def sources_of(recipe: Recipe) -> list[Source]:
    if isinstance(recipe, Source):
        return [recipe]
    leaves = pytree.tree_leaves((recipe.args, recipe.kwargs))
    return [source for leaf in leaves if isinstance(leaf, Recipe) for source in sources_of(leaf)]


def replay(recipe: Recipe, tensor_of: Callable[[Source], Any]) -> Any:
    if isinstance(recipe, Source):
        return tensor_of(recipe)
    args, kwargs = _map_recipes(lambda x: replay(x, tensor_of), (recipe.args, recipe.kwargs))
    result = recipe.operator(*args, **kwargs)
    return result if recipe.output is None else result[recipe.output]


def _map_recipes(function: Callable[[Recipe], Any], tree: Any) -> Any:
    return pytree.tree_map(lambda x: function(x) if isinstance(x, Recipe) else x, tree)


def _is_cast(recipe: Recipe) -> bool:
    return isinstance(recipe, Operation) and recipe.operator is aten.to.dtype


def _uncast(recipe: Recipe) -> Recipe:
    return recipe.args[0] if isinstance(recipe, Operation) and _is_cast(recipe) else recipe


def _cast(recipe: Recipe, dtype: Any) -> Recipe:
    """Casts go next to the sources, where a quantized one absorbs them."""
    if recipe.dtype == dtype:
        return recipe
    if isinstance(recipe, Source):
        if recipe.format is not None and dtype.is_floating_point:
            return replace(recipe, dtype=dtype)
    elif _is_cast(recipe):
        if torch.promote_types(_uncast(recipe).dtype, recipe.dtype) == recipe.dtype:
            return _cast(_uncast(recipe), dtype)
    elif recipe.operator in _REARRANGEMENTS:
        operands = pytree.tree_leaves(recipe.args[0])
        if all(isinstance(operand, Recipe) for operand in operands):
            args = _map_recipes(lambda operand: _cast(operand, dtype), recipe.args)
            return replace(recipe, args=args, dtype=dtype)
    return Operation(aten.to.dtype, (recipe, dtype), {}, recipe.shape, dtype)


def _stacked(tensors: list[Any]) -> Recipe | None:
    """As one source, if they are like sources."""
    if not all(isinstance(tensor, Lazy) and tensor.dtype == tensors[0].dtype for tensor in tensors):
        return None
    sources = [x for tensor in tensors if isinstance(x := _uncast(tensor.recipe), Source)]
    kinds = {(source.shape, source.dtype, source.format) for source in sources}
    if len(sources) < len(tensors) or len(kinds) > 1 or sources[0].format == BLOCKS_THEN_SCALES:
        return None
    pieces = tuple(piece for source in sources for piece in source.pieces)
    whole = replace(sources[0], pieces=pieces, shape=(len(sources), *sources[0].shape))
    return _cast(whole, tensors[0].dtype)


def _chunks(source: Source) -> Iterator[bytes]:
    for path, offset, size in source.pieces:
        with open(path, "rb") as file:
            file.seek(offset)
            for done in range(0, size, _COMPARED_AT_ONCE):
                yield file.read(min(_COMPARED_AT_ONCE, size - done))


def _equal(*tensors: Any) -> bool:
    """`transformers` asks this of tied weights that a checkpoint has twice."""
    a, b = (_uncast(tensor.recipe) if isinstance(tensor, Lazy) else None for tensor in tensors)
    if not isinstance(a, Source) or not isinstance(b, Source):
        return a is b
    if (a.shape, a.dtype, a.format, a.nbytes) != (b.shape, b.dtype, b.format, b.nbytes):
        return False
    return a == b or all(x == y for x, y in zip(_chunks(a), _chunks(b), strict=False))


def _recorded(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def on_meta(tensor: Any) -> Any:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    needs_data = {torch.Tag.data_dependent_output} & set(operator.tags)
    if needs_data or operator._schema.is_mutable:
        raise NeedsDataError(f"{operator} needs the data of a weight that is still in its file")
    meta_args, meta_kwargs = pytree.tree_map_only(torch.Tensor, on_meta, (args, kwargs))
    results = operator(*meta_args, **meta_kwargs)
    args, kwargs = pytree.tree_map_only(Lazy, lambda tensor: tensor.recipe, (args, kwargs))
    # Copies are left out, so what could be viewed then may have other strides in the replay.
    operator = aten.reshape.default if operator in _RESHAPES else operator

    def wrapped(result: Any, output: int | None = None) -> Any:
        return Lazy(Operation(operator, args, kwargs, tuple(result.shape), result.dtype, output))

    if isinstance(results, torch.Tensor):
        return wrapped(results)
    return type(results)(wrapped(result, i) for i, result in enumerate(results))


class Lazy(torch.Tensor):
    """Looks like a contiguous tensor on the CPU."""

    _recipe: Recipe

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, recipe: Recipe) -> "Lazy":
        tensor: Lazy = cls._make_wrapper_subclass(
            cls, recipe.shape, dtype=recipe.dtype, device="cpu"
        )
        tensor._recipe = recipe
        return tensor

    @property
    def recipe(self) -> Recipe:
        return _cast(self._recipe, self.dtype)  # Module.to changes a parameter's dtype in place.

    def __repr__(self) -> str:
        return f"Lazy(shape={tuple(self.shape)}, dtype={self.dtype})"

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator in _COPIES or operator is aten._to_copy.default:
            return Lazy(_cast(args[0].recipe, kwargs.get("dtype") or args[0].dtype))
        if operator.overloadpacket in _FACTORIES:
            return operator(torch.empty(args[0].shape, dtype=args[0].dtype), *args[1:], **kwargs)
        if operator is aten.equal.default:
            return _equal(*args)
        is_stack = operator is aten.stack.default and args[1:] in ((), (0,))
        if is_stack and (whole := _stacked(args[0])):
            return Lazy(whole)
        return _recorded(operator, args, kwargs)


def lazy(source: Source) -> Any:
    return Lazy(source)
