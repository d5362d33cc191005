"""`torch.export` for a step: quickly, and without the weights that it does not use."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._export.passes import replace_set_grad_with_hop_pass as grad_modes
from torch._export.serde import serialize
from torch._subclasses import FakeTensor
from torch.export import _trace
from torch.export.graph_signature import InputKind
from torch.export.pt2_archive import _package

from .._export import save_exported
from .._tracing import patching

_STRIDE_RULES = ("_prims_common", "_collapse_view_helper", "_reshape_view_helper")


def _without_grad_modes(module: Any, signature: Any) -> tuple[Any, Any]:
    """PyTorch's own pass splits the whole graph at each `no_grad`, and puts it together again."""
    for node in module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        module.graph.erase_node(node)
    return module, signature


def _without_stack_trace(create_node: Any) -> Any:
    def created(tracer: Any, *args: Any, **kwargs: Any) -> Any:
        tracer.record_stack_traces = False
        return create_node(tracer, *args, **kwargs)

    return created


def _without_stride_guards(solve: Any) -> Any:
    """Working out strides leaves guards such as min(n, 2 n) == n, which torch 2.11 cannot prove."""

    def solved(fake_mode: Any, **others: Any) -> Any:
        guards = fake_mode.shape_env.guards
        guards[:] = [
            guard
            for guard in guards
            if not any(rule in repr(guard.sloc.framework_loc) for rule in _STRIDE_RULES)
        ]
        return solve(fake_mode=fake_mode, **others)

    return solved


def _prune(exported: Any) -> None:
    graph, signature = exported.graph, exported.graph_signature
    check = torch.ops.aten._assert_tensor_metadata.default
    for node in graph.find_nodes(op="call_function", target=check):
        graph.erase_node(node)
    graph.eliminate_dead_code()
    inputs = zip(graph.find_nodes(op="placeholder"), list(signature.input_specs), strict=True)
    for node, spec in inputs:
        if not node.users and spec.kind != InputKind.USER_INPUT:
            graph.erase_node(node)
            signature.input_specs.remove(spec)
            exported.state_dict.pop(spec.target, None)
            exported.constants.pop(spec.target, None)
    exported.graph_module.recompile()


def export(module: Any, args: tuple[Any, ...], dynamic_shapes: Any) -> Any:
    tracer = torch.fx.proxy.TracerBase
    solve = _without_stride_guards(_trace.produce_guards_and_solve_constraints)
    with (
        patching,
        mock.patch.object(grad_modes, "replace_set_grad_with_hop_pass", _without_grad_modes),
        mock.patch.object(tracer, "create_node", _without_stack_trace(tracer.create_node)),
        mock.patch.object(_trace, "produce_guards_and_solve_constraints", solve),
    ):
        exported = torch.export.export(module, args, dynamic_shapes=dynamic_shapes)
    _prune(exported)
    return exported


def save(exported: Any, path: Path) -> None:
    """Each fake tensor gets an empty member of its own. PyTorch takes them for one storage."""
    group_weights = _package.group_weights

    def groups(weights: Any) -> Iterator[Any]:
        for group in group_weights(weights):
            model, name = next(iter(group))
            is_fake = isinstance(weights[model].get_weight(name)[0], FakeTensor)
            yield from ([member] for member in group) if is_fake else [group]

    with (
        patching,
        mock.patch.object(_package, "group_weights", groups),
        # Only to test itself, and in more time than all the rest, it makes a canonical copy.
        mock.patch.object(serialize, "canonicalize", lambda program, *_, **__: program),
    ):
        save_exported(exported, path, bare=True)
