"""Running a model beside its exported graph, to see whether they agree on some inputs."""

import contextlib
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree


def _views_behind(node: Any) -> Iterator[Any]:
    """A node, the node that it may be a view of, and so on."""
    while isinstance(node, torch.fx.Node):
        yield node
        results = getattr(getattr(node.target, "_schema", None), "returns", None)
        aliases = node.target is operator.getitem or (results and results[0].alias_info)
        node = node.args[0] if aliases else None


def written_nodes(exported: Any) -> list[Any]:
    """The nodes whose memory the graph may write to."""
    graphs = [
        module.graph for module in exported.graph_module.modules() if hasattr(module, "graph")
    ]
    return [
        behind
        for node in itertools.chain.from_iterable(graph.nodes for graph in graphs)
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
        for operand in pytree.tree_leaves((node.args[:1], node.kwargs.get("out")))
        for behind in _views_behind(operand)
    ]


def _same(first: Any, second: Any) -> bool:
    """None stands for an exception. Rounding may differ, since strides choose among kernels."""
    if first is None or second is None or len(first) != len(second):
        return first is second
    for a, b in zip(first, second, strict=True):
        if not (torch.is_tensor(a) and torch.is_tensor(b)):
            if torch.is_tensor(a) or torch.is_tensor(b) or repr(a) != repr(b):
                return False
        elif (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        elif a.is_floating_point() and a.numel() > 0:
            error = min(64 * torch.finfo(a.dtype).eps, 2e-2)
            scale = float(b.nan_to_num(0, 0, 0).abs().max())
            if not torch.allclose(a, b, rtol=0, atol=error * scale, equal_nan=True):
                return False
        elif not torch.equal(a, b):
            return False
    return True


class Trial:
    """Runs a model and its graph on the same inputs, and leaves both as they were."""

    def __init__(self, model: Any, exported: Any, call: Any) -> None:
        self._model, self._exported = model, exported
        self.examples, self._spec = pytree.tree_flatten(call)
        weights = exported.state_dict | exported.constants
        specs = exported.graph_signature.input_specs
        self._weights = [weights[spec.target] for spec in specs if spec.target is not None]
        nodes = exported.graph.find_nodes(op="placeholder")
        self.traced = [node.meta.get("val") for node in nodes[len(self._weights) :]]
        # Operators such as batch_norm write to buffers without saying so.
        any_may_change = any(node.op == "placeholder" for node in written_nodes(exported))
        self._changing = [
            weight
            for weight in self._weights
            if torch.is_tensor(weight)
            and (any_may_change or not isinstance(weight, torch.nn.Parameter))
        ]

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        values = [weight.clone() for weight in self._changing]
        tables = [table for one in self._model.modules() for table in (vars(one), one._buffers)]
        entries = [dict(table) for table in tables]
        try:
            with torch.random.fork_rng([]):
                yield
        finally:
            for weight, value in zip(self._changing, values, strict=True):
                if not torch.equal(weight, value):
                    weight.data.copy_(value)
            for table, saved in zip(tables, entries, strict=True):
                table.clear()
                table.update(saved)

    def _outcome(self, run: Callable[[list[Any]], Any], make: Callable[[], list[Any]]) -> Any:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), self._undone():
            try:
                inputs = make()
                results = pytree.tree_leaves(run(inputs))
            except Exception:
                return None
            return [x.clone() if torch.is_tensor(x) else x for x in (*results, *inputs)]

    def agrees(self, make: Callable[[int, Any], Any]) -> bool:
        """`make` gives the input at a position from the example there."""

        def inputs() -> list[Any]:
            return [make(i, _telling(example)) for i, example in enumerate(self.examples)]

        def eager(leaves: list[Any]) -> Any:
            args, kwargs = pytree.tree_unflatten(leaves, self._spec)
            return self._model(*args, **kwargs)

        def graph(leaves: list[Any]) -> Any:
            return self._exported.graph_module(*self._weights, *leaves)

        return _same(self._outcome(eager, inputs), self._outcome(graph, inputs))


def _telling(example: Any) -> Any:
    """An example that is all zeros or all ones gives the same result in many a branch."""
    if not torch.is_tensor(example):
        return example
    copy = example.detach().clone()
    if copy.is_floating_point() and copy.numel() > 0 and (copy == copy.flatten()[0]).all():
        copy += torch.rand_like(copy)
    return copy
