"""Makes the guards of an export fit what the model does.

Where the model's Python code may take another branch for a size of 0 or 1, or for other strides,
the model and its graph are run on such inputs. If they disagree, a guard refuses those inputs.
"""

import contextlib
import inspect
import itertools
import math
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from ._tracing import Questions
from ._trial import Trial, written_nodes

aten = torch.ops.aten

_VIEW_OR_COPY = (aten.reshape, aten.reshape_as, aten.flatten, aten.ravel, aten.contiguous)
_MOST_SIZES_AT_ONCE = 2
# Where PyTorch works out the strides of a result, by the file or by the function.
_STRIDE_RULES = ("_prims_common/__init__.py", "_reshape_view_helper")


def _expression(number: Any) -> Any:
    symbolic = isinstance(number, (torch.SymInt, torch.SymFloat))
    return number.node.expr if symbolic else sympy.sympify(number)


def _laid_out(tensor: Any, strides: Any, offset: int) -> Any:
    spans = ((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    memory = tensor.new_zeros(offset + 1 + max(sum(spans), 0))
    positions = torch.arange(len(memory), device=tensor.device)
    memory[positions.as_strided(tensor.shape, strides, offset)] = tensor
    return memory.as_strided(tensor.shape, strides, offset)


def _other_layouts(tensor: Any) -> list[tuple[Any, int]]:
    """Row-major, column-major, channels last and with gaps, each as strides and an offset."""
    dense = torch.empty(tensor.shape, device="meta")
    strides = [dense.stride(), torch.empty(tensor.shape[::-1], device="meta").stride()[::-1]]
    if tensor.dim() == 4:
        strides.append(dense.contiguous(memory_format=torch.channels_last).stride())
    strides.append(tuple(2 * stride for stride in dense.stride()))
    return [(one, tensor.storage_offset()) for one in set(strides) - {tensor.stride()}]


class _Finder:
    def __init__(self, model: Any, exported: Any, call: Any, questions: Questions) -> None:
        self._exported, self._questions = exported, questions
        self._trial = Trial(model, exported, call)
        bound = inspect.signature(model.forward).bind(*call[0], **call[1]).arguments
        paths = {id(leaf): path for path, leaf in pytree.tree_leaves_with_path(bound)}
        self._sources = {
            i: f"L{pytree.keystr(paths[id(example)])}"
            for i, example in enumerate(self._trial.examples)
            if torch.is_tensor(example)
        }
        # For each symbol, a size that it alone gives: the size's code and its expression.
        self._sizes: dict[Any, tuple[str, Any]] = {}
        self._examples: dict[Any, Any] = {}
        for i, traced in enumerate(self._trial.traced):
            example = self._trial.examples[i]
            pairs = zip(traced.shape, example.shape, strict=True) if i in self._sources else ()
            for axis, (size, value) in enumerate(pairs):
                if len((size := _expression(size)).free_symbols) == 1:
                    (symbol,) = size.free_symbols
                    if symbol not in self._sizes or size == symbol:
                        self._sizes[symbol] = f"{self._sources[i]}.size()[{axis}]", size
                        slope = size.coeff(symbol) or 1
                        self._examples[symbol] = (value - size.subs(symbol, 0)) // slope
            if isinstance(traced, torch.SymInt) and _expression(traced).is_Symbol:
                self._examples[_expression(traced)] = sympy.Integer(example)

    def _small_values(self, symbol: Any) -> list[int]:
        """Those that a call may have."""
        bounds = self._exported.range_constraints.get(symbol)
        if bounds is None:
            return [1]
        lowest = 1 if bounds.lower == 2 and float(bounds.upper) == math.inf else bounds.lower
        return [value for value in (0, 1) if value >= lowest]

    def _branches_differ(self, values: dict[Any, Any]) -> bool:
        def answer(compare: Any, a: Any, b: Any, given: dict[Any, Any]) -> bool | None:
            with contextlib.suppress(ArithmeticError, AssertionError, TypeError):
                return bool(compare(float(a.xreplace(given)), float(b.xreplace(given))))
            return None

        asked = {(f, _expression(a), _expression(b)) for f, a, b in self._questions.comparisons}
        return any(answer(*one, values) != answer(*one, self._examples) for one in asked)

    def for_small_sizes(self) -> Iterator[str]:
        refused: list[set[Any]] = []
        for count in range(1, len(self._sizes) + 1):
            if _MOST_SIZES_AT_ONCE < count < len(self._sizes):
                continue
            for symbols in itertools.combinations(self._sizes, count):
                choices = map(self._small_values, symbols) if count <= 2 else [[1]] * count
                for small in itertools.product(*choices):
                    chosen = dict(zip(symbols, map(sympy.Integer, small), strict=True))
                    if any(known <= chosen.items() for known in refused):
                        continue
                    if not self._agrees_at(self._examples | chosen):
                        refused.append(set(chosen.items()))
                        yield " or ".join(
                            f"{self._sizes[s][0]} != {self._sizes[s][1].xreplace(chosen)}"
                            for s in symbols
                        )

    def _agrees_at(self, values: dict[Any, Any]) -> bool:
        def resized(i: int, example: Any) -> Any:
            if i not in self._sources:
                return example
            ends = [int(_expression(size).xreplace(values)) for size in self._trial.traced[i].shape]
            return example[tuple(map(slice, ends))].clone()

        return not self._branches_differ(values) or self._trial.agrees(resized)

    def _agrees_in(self, position: int, strides: Any, offset: int) -> bool:
        def laid_out(i: int, example: Any) -> Any:
            if i not in self._sources:
                return example
            own = self._trial.examples[i]
            layout = (strides, offset) if i == position else (own.stride(), own.storage_offset())
            return _laid_out(example, *layout)

        return self._trial.agrees(laid_out)

    def for_strides(self) -> Iterator[str]:
        codes = {
            symbol: (sympy.Symbol(code) - size.subs(symbol, 0)) // (size.coeff(symbol) or 1)
            if size != symbol
            else sympy.Symbol(code)
            for symbol, (code, size) in self._sizes.items()
        }

        def printed(number: Any, example: int) -> str:
            known = _expression(number).free_symbols <= codes.keys()
            return (
                PythonPrinter().doprint(_expression(number).xreplace(codes))
                if known
                else str(example)
            )

        for i, source in self._sources.items():
            example, traced = self._trial.examples[i], self._trial.traced[i]
            if not all(self._agrees_in(i, *layout) for layout in _other_layouts(example)):
                for axis in range(example.dim()):
                    stride = printed(traced.stride(axis), example.stride(axis))
                    yield f"{source}.size()[{axis}] < 2 or {source}.stride()[{axis}] == {stride}"
            offsets = {0, example.storage_offset() + 1} - {example.storage_offset()}
            if "storage_offset" in self._questions.layout and not all(
                self._agrees_in(i, example.stride(), offset) for offset in offsets
            ):
                offset = printed(traced.storage_offset(), example.storage_offset())
                yield f"{source}.storage_offset() == {offset}"


def missing_guards(
    model: Any, exported: Any, call: Any, questions: Questions, decomposed: bool
) -> list[str]:
    """`exported` is as it was traced. If it will be `decomposed`, that fixes what aliases what."""
    writes_through = decomposed and any(
        getattr(node.target, "overloadpacket", None) in _VIEW_OR_COPY
        for node in written_nodes(exported)
    )
    if not (questions.comparisons or questions.layout or writes_through):
        return []
    finder = _Finder(model, exported, call, questions)
    guards = list(finder.for_small_sizes()) if questions.comparisons else []
    return [*guards, *(finder.for_strides() if questions.layout or writes_through else ())]


def without_needless_guards(exported: Any, questions: Questions) -> Any:
    """Working out strides leaves guards such as that a feature map is not 1 by 1.

    Unless the model has asked too, or is decomposed, no node depends on them. The core finds for
    itself where strides matter.
    """
    if questions.layout or any(
        (_expression(a) - _expression(b)).free_symbols for _, a, b in questions.comparisons
    ):
        return exported
    values = [node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")]
    mode = torch._guards.detect_fake_mode(values)
    guards = mode.shape_env.guards if mode and mode.shape_env else []
    needless = {
        guard.expr
        for guard in guards
        if not isinstance(guard.expr, sympy.Eq)
        and any(rule in repr(guard.sloc.framework_loc) for rule in _STRIDE_RULES)
    }
    if not needless:
        return exported
    guards[:] = [guard for guard in guards if guard.expr not in needless]
    return exported._update(exported.graph_module, exported.graph_signature)
