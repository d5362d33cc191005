"""OpInfo's entries, and their samples as functions of tensors."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree


def load_entries() -> dict[str, Any]:
    from torch.testing._internal import common_methods_invocations as database

    # Random operators come wrapped in a call that reseeds, which cannot be exported.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return {op.full_name: op for op in database.op_db}


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def is_inexact(x: Any) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def widened(x: Any) -> Any:
    """In float64 or complex128, unless it holds integers."""
    return x.to(torch.promote_types(x.dtype, torch.float64)) if is_inexact(x) else x


def _describe(value: Any) -> str:
    if is_tensor(value):
        strided = "" if value.layout == torch.strided and value.is_contiguous() else " strided"
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{strided}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_describe, value))}]"
    return repr(value)


@dataclass
class Case:
    """One sample. Its tensors are a program's inputs, and its other arguments are fixed."""

    op: Any
    number: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def _flat(self) -> tuple[list[Any], Any]:
        # A torch.Size would come back as a tuple.
        leaves, spec = pytree.tree_flatten(
            (self.args, self.kwargs), is_leaf=lambda value: isinstance(value, torch.Size)
        )
        return leaves, spec

    def tensors(self) -> list[Any]:
        """Fresh copies, with the same strides, since an operator may write to them."""
        return [
            copy.deepcopy(leaf.detach()) if leaf.layout == torch.strided else leaf.clone()
            for leaf in self._flat()[0]
            if is_tensor(leaf)
        ]

    def __call__(self, tensors: Sequence[Any]) -> list[Any]:
        leaves, spec = self._flat()
        given = iter(tensors)
        args, kwargs = pytree.tree_unflatten(
            [next(given) if is_tensor(leaf) else leaf for leaf in leaves], spec
        )
        return list(pytree.tree_leaves(self.op(*args, **kwargs)))

    def in_float64(self) -> "Case":
        def widen(leaf: Any) -> Any:
            if is_tensor(leaf):
                return widened(leaf)
            if leaf is torch.complex64:
                return torch.complex128
            return torch.float64 if getattr(leaf, "is_floating_point", None) is True else leaf

        leaves, spec = self._flat()
        args, kwargs = pytree.tree_unflatten([widen(leaf) for leaf in leaves], spec)
        return Case(self.op, self.number, args, kwargs)

    def __str__(self) -> str:
        named = [f"{name}={_describe(value)}" for name, value in self.kwargs.items()]
        return f"#{self.number} ({', '.join([*map(_describe, self.args), *named])})"


def cases_of(op: Any, dtype: Any, limit: int | None) -> list[Case]:
    """In a seeded random order, so that the first few are varied."""
    torch.manual_seed(0)
    cases = [
        Case(op, number, (sample.input, *sample.args), sample.kwargs)
        for number, sample in enumerate(op.sample_inputs("cpu", dtype))
    ]
    random.Random(0).shuffle(cases)
    return cases[:limit]


class Batch(torch.nn.Module):  # type: ignore[misc]
    """Several cases in one graph, since an export costs much more than a node of it."""

    def __init__(self, cases: Sequence[Case]) -> None:
        super().__init__()
        self.cases = cases

    def inputs(self) -> tuple[list[list[Any]], Any]:
        # The spare tensor makes a program without inputs answer with torch tensors too.
        return [case.tensors() for case in self.cases], torch.zeros(())

    def forward(self, tensors: list[list[Any]], spare: Any) -> list[list[Any]]:
        return [case(own) for case, own in zip(self.cases, tensors, strict=True)]
