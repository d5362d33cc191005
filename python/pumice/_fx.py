"""A graph of ATen operators from torch.fx as a program."""

import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sympy
import torch

from . import _core
from ._progress import if_slow

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MOST = 2**31 - 1


class NeedsFixedSizesError(Exception):
    """The graph does arithmetic on its sizes that a program cannot."""


def is_supported(op: Any) -> bool:
    """A program has no strides, so operators that speak of them are left to PyTorch."""
    names = [argument.name for argument in op._schema.arguments]
    return "as_strided" not in op.name() and _core.supports(str(op), names)


def is_write(node: Any) -> bool:
    """The tracer leaves these at the end of a graph, for the inputs that change."""
    return node.target is torch.ops.aten.copy_.default


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, _SYMBOLIC) else number


def hint_of(number: Any) -> Any:
    """What a size or a stride was when it was traced, or 0 if data decides it."""
    return number.node.hint or 0 if isinstance(number, _SYMBOLIC) else number


def memory_order(tensor: Any) -> list[int]:
    """The axes from outermost to innermost, for the sizes that were traced."""
    steps = [hint_of(step) for step in tensor.stride()]
    if 0 in steps:
        return list(range(tensor.dim()))
    return sorted(range(tensor.dim()), key=lambda axis: -steps[axis])


def has_strides(tensor: Any, strides: Sequence[int]) -> bool:
    """Along the axes where they matter."""
    steps = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return all(size <= 1 or own == other for size, own, other in steps)


def span(size: Sequence[int], stride: Sequence[int]) -> int:
    """The elements from the first to the last."""
    return 0 if 0 in size else 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Stretch(NamedTuple):
    """In place of an order: a tensor with gaps or repeats comes as all the memory that it spans."""

    length: int
    strides: tuple[int, ...]


class Translation:
    """The program takes the tensors among the arguments, each with its axes as in `orders`. Then
    come empty tensors whose lengths are the arguments at `self.lengths`, and the words for random
    numbers if `self.draws`. It returns the nodes of `outputs`, with their axes in the order there.
    Of the nodes that write to an input, it has only `writes`.

    With `fixed`, it is only for the sizes and numbers of `args`.
    """

    def __init__(
        self,
        module: Any,
        outputs: dict[Any, list[int]],
        writes: Collection[Any],
        args: Sequence[Any],
        orders: Sequence[Any],
        fixed: bool,
    ) -> None:
        self._graph = _core.Graph()
        self._graph.set_default_float(dtype_name(torch.get_default_dtype()))
        self._fixed = fixed
        self._symbols: dict[str, _core.Size] = {}
        self._values: dict[Any, Any] = {}
        self.lengths: list[int] = []  # positions in the arguments
        nodes = list(module.graph.nodes)
        inputs = [node for node in nodes if node.op in ("placeholder", "get_attr")]
        if not fixed:
            self._find_symbols(inputs)
        for node, value, order in zip(inputs, args, orders, strict=True):
            self._values[node] = self._input(node, value, order)
        for position in self.lengths:
            self._graph.input("length", "uint8", [self._values[inputs[position]], _core.Size(0)])
        tags = [tag for node in nodes for tag in getattr(node.target, "tags", ())]
        self.draws = torch.Tag.nondeterministic_seeded in tags
        if self.draws:
            self._graph.draw_from(self._graph.input("seed", "int32", [_core.Size(2)]))
        for node in nodes:
            if is_write(node):
                self._values[node] = self._values[node.args[1]]
            elif node.op == "call_function":
                self._values[node] = self._call(node)
        for node, order in outputs.items():
            self._graph.output(self._permuted(self._values[node], order))
        # An output or another write may still need an input's old contents.
        written = [
            self._graph.call("aten.clone.default", [self._values[node]], {})[0] for node in writes
        ]
        for node, value in zip(writes, written, strict=True):
            self._graph.call("aten.copy_.default", [self._values[node.args[0]], value], {})

    @if_slow("compiling")
    def compile(self, settings: dict[str, str]) -> _core.Program:
        return self._graph.compile(settings)

    def _find_symbols(self, inputs: Sequence[Any]) -> None:
        def add(number: Any) -> bool:
            symbol = _expression(number)
            if (
                not isinstance(number, torch.SymInt)
                or not symbol.is_Symbol
                or symbol.name in self._symbols
            ):
                return False
            bounds = number.node.shape_env.var_to_range[symbol]
            if bounds.lower < 0:
                raise NeedsFixedSizesError
            self._symbols[symbol.name] = self._graph.dimension(
                int(bounds.lower), int(min(bounds.upper, _MOST))
            )
            return True

        traced = [node.meta.get("val") for node in inputs]
        for tensor in filter(torch.is_tensor, traced):
            for size in tensor.shape:
                add(size)
        self.lengths = [position for position, value in enumerate(traced) if add(value)]

    def _size(self, expression: Any) -> _core.Size:
        if isinstance(expression, int) or expression.is_Integer:
            return _core.Size(int(expression))
        # The core divides only by what is positive.
        for part in sympy.preorder_traversal(expression):
            if type(part).__name__.endswith(("Div", "Mod")) and not part.args[1].is_positive:
                raise NeedsFixedSizesError
        return self._graph.size(sympy.srepr(expression), self._symbols)

    def _number(self, traced: Any) -> Any:
        if isinstance(traced, (torch.SymFloat, torch.SymBool)):
            raise NeedsFixedSizesError
        if not isinstance(traced, torch.SymInt):
            return traced
        expression = _expression(traced)
        return int(expression) if expression.is_Integer else self._size(expression)

    def _permuted(self, value: Any, order: Sequence[int]) -> Any:
        return self._graph.call("aten.permute.default", [value, list(order)], {})[0]

    def _input(self, node: Any, value: Any, order: Any) -> Any:
        traced = value if self._fixed or node.op == "get_attr" else node.meta.get("val", value)
        if not torch.is_tensor(value):
            return self._number(traced)
        if isinstance(order, Stretch):
            memory = self._graph.input(
                node.name, dtype_name(value.dtype), [_core.Size(order.length)]
            )
            view = [memory, list(value.shape), list(order.strides)]
            return self._graph.call("aten.as_strided.default", view, {})[0]
        sizes = [self._size(_expression(traced.shape[axis])) for axis in order]
        return self._permuted(
            self._graph.input(node.name, dtype_name(value.dtype), sizes), inverse(order)
        )

    def _call(self, node: Any) -> Any:
        traced = node.meta.get("val")
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if isinstance(traced, (*_SYMBOLIC, int, float)):
            return self._arithmetic(node, args)
        if not hasattr(node.target, "_schema") or not is_supported(node.target):
            raise _core.UnsupportedError(f"there is no operator {node.target}")
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        results = self._graph.call(str(node.target), list(args), dict(kwargs))
        wanted = list(traced) if isinstance(traced, (list, tuple)) else [traced]
        remaining = iter(results)
        values = [
            self._conformed(next(remaining), one)
            if one is not None or len(results) == len(wanted)
            else None
            for one in wanted
        ]
        return values if isinstance(traced, (list, tuple)) else values[0]

    def _conformed(self, value: _core.Value, traced: Any) -> Any:
        """Devices differ in the dtype of statistics."""
        if traced is None or value.dtype == dtype_name(traced.dtype):
            return value
        return self._graph.call("aten._to_copy.default", [value], {"dtype": traced.dtype})[0]

    def _arithmetic(self, node: Any, args: Any) -> Any:
        if not self._fixed:
            return self._number(node.meta["val"])
        if node.target is torch.ops.aten.sym_size.int:
            if (size := args[0].sizes[args[1]]) < 0:
                raise _core.UnsupportedError("the graph reads a size that depends on data")
            return size
        if any(isinstance(arg, _core.Value) for arg in args):
            raise _core.UnsupportedError(f"{node.target} gives a number from a tensor")
        return node.target(*args)
