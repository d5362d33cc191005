"""Finding the first place where Pumice departs from PyTorch."""

import copy
import math
import operator
from dataclasses import dataclass
from typing import Any

from . import _export, _host
from ._progress import if_slow

# By the narrowest float type in use, relative to a tensor's largest element. They allow for the
# rounding errors that build up in a deep model.
_TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-3}


@dataclass(frozen=True)
class Row:
    """One result of the model."""

    node: str
    operator: str
    module: str
    error: float  # the largest difference over the largest value; infinite if they cannot compare
    ok: bool


@dataclass(frozen=True, repr=False)
class Comparison:
    """A row for each node that gives a tensor, and then one for each output of the model."""

    rows: list[Row]

    @property
    def ok(self) -> bool:
        return self.first_mismatch is None

    @property
    def first_mismatch(self) -> str | None:
        """The name of the first node whose result departs from PyTorch's."""
        return next((row.node for row in self.rows if not row.ok), None)

    def __repr__(self) -> str:
        table = [("node", "operator", "module", "error", "")]
        for row in self.rows:
            verdict = "" if row.ok else "MISMATCH"
            table.append((row.node, row.operator, row.module, f"{row.error:.1e}", verdict))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
        first = next((row for row in self.rows if not row.ok), None)
        if first is None:
            return "\n".join([*lines, "All results match PyTorch's."])
        place = f" in {first.module}" if first.module else ""
        return "\n".join([*lines, f"The first mismatch is at {first.node}{place}."])


def _error(actual: Any, expected: Any) -> float:
    import torch

    actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return math.inf
    if expected.is_complex():
        actual, expected = (torch.view_as_real(x.resolve_conj()) for x in (actual, expected))
    elif expected.is_floating_point():
        actual, expected = actual.double(), expected.double()
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    if same.all():
        return 0.0
    if not expected.is_floating_point():
        return math.inf
    difference = (actual - expected)[~same].abs().max()
    error = float(difference / expected.nan_to_num(0, 0, 0).abs().max())
    return math.inf if math.isnan(error) else error


def _module_of(node: Any) -> str:
    stack = node.meta.get("nn_module_stack") or {"": ("",)}
    path: str = list(stack.values())[-1][0]
    return "" if path.startswith("_empty_nn_module_stack") else path


def _maker_of(node: Any) -> str:
    return _maker_of(node.args[0]) if node.target is operator.getitem else str(node.target)


def _probe(graph_module: Any) -> tuple[Any, list[Any]]:
    """A module that returns the result of every node, and the list of those nodes."""
    import torch

    wrapper = torch.ops.higher_order.wrap_with_set_grad_enabled
    nodes: list[Any] = []
    results: list[Any] = []

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node: Any) -> Any:
            if node.target is wrapper:
                (_, inner, *inputs), _ = self.fetch_args_kwargs_from_env(node)
                return Recorder(inner).run(*inputs)
            result = super().run_node(node)
            defined = "empty" not in _maker_of(node)
            if node.op == "call_function" and isinstance(result, torch.Tensor) and defined:
                nodes.append(node)
                results.append(result.clone())  # A later node may write to it.
            return result

    class Probe(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = graph_module

        def forward(self, *inputs: Any) -> list[Any]:
            nodes.clear()
            results.clear()
            Recorder(self.inner).run(*inputs, enable_io_processing=False)
            return list(results)

    return Probe(), nodes


def _on_cpu(model: Any, call: Any) -> tuple[Any, Any]:
    """Its graph can move whole, with the tensors and devices that the model's code holds."""
    import torch
    from torch.export.passes import move_to_device_pass

    with torch.no_grad():
        exported = torch.export.export(_export.as_module(model), *call)
    moved = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, call)
    return move_to_device_pass(exported, "cpu").module(), moved


@if_slow("comparing")
def compare(
    model: Any,
    args: Any,
    kwargs: dict[str, Any] | None = None,
    *,
    tolerance: float | None = None,
    **options: Any,
) -> Comparison:
    """Runs a copy of a model in PyTorch and in Pumice, and compares the results of all its nodes.

    Keeping every result prevents some fusion, so the outputs of the usual program are compared
    too. `tolerance` is relative to a tensor's largest element. The options are those of `load`.
    """
    torch = _export.import_torch()
    leaves_of = torch.utils._pytree.tree_leaves
    call = _export.as_call(args, kwargs)
    if any(map(_host.on_vulkan, tensors := _export.tensors_of(model, args, kwargs))):
        options = _host.device_option(tensors) | options
        model, call = _on_cpu(model, call)

    def fresh() -> Any:
        """Models write to their inputs and buffers."""
        return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), call)

    with torch.no_grad():
        exported = torch.export.export(_export.as_module(copy.deepcopy(model)), *fresh())
        probe, nodes = _probe(exported.module())
        programs = [
            _export.compile(probe, leaves_of(fresh()), **options),
            _export.compile(model, *fresh(), **options),
        ]
        actual = programs[0](*leaves_of(fresh()))
        expected = probe(*leaves_of(fresh()))
        places = [(node.name, _maker_of(node), _module_of(node)) for node in nodes]
        for results, run in ((actual, programs[1]), (expected, copy.deepcopy(model))):
            given, named = fresh()
            results += leaves_of(run(*given, **named))

    by_name = {node.name: node for node in exported.graph.nodes}
    for name in exported.graph_signature.user_outputs:
        places.append((str(name), "output", _module_of(by_name[name]) if name in by_name else ""))
    if tolerance is None:
        tensors = [x for x in (*expected, *leaves_of(call)) if isinstance(x, torch.Tensor)]
        used = {str(x.dtype).removeprefix("torch.") for x in tensors}
        used.add(
            {"fp16": "float16", "bf16": "bfloat16"}.get(options.get("precision", ""), "float32")
        )
        tolerance = max(_TOLERANCES.get(name, 0) for name in used)
    rows = []
    for place, got, want in zip(places, actual, expected, strict=True):
        if want is not None and not isinstance(want, str):
            error = _error(got, want)
            rows.append(Row(*place, error, error <= tolerance))
    return Comparison(rows)
