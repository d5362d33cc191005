"""From a PyTorch module to a .pt2 file."""

import contextlib
import inspect
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

from . import _core, _host
from ._loading import Loaded
from ._program import Program
from ._progress import if_slow
from ._recurrent import of_any_length
from ._saving import save_whole
from ._size_arithmetic import make_saveable
from ._tracing import noting_questions, patching

_SOURCE_NOTES = {"stack_trace", "from_node", "source_fn_stack", "torch_fn"}


def import_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise _core.Error("exporting needs PyTorch: pip install torch") from None
    return torch


def as_call(args: Any, kwargs: dict[str, Any] | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(args) if isinstance(args, (tuple, list)) else (args,), kwargs or {}


def tensors_of(model: Any, args: Any, kwargs: dict[str, Any] | None) -> list[Any]:
    module = as_module(model)
    leaves = import_torch().utils._pytree.tree_leaves((args, kwargs))
    return [*filter(_host.is_torch, leaves), *module.parameters(), *module.buffers()]


def _is_supported(op: Any) -> bool:
    return _core.supports(str(op), [argument.name for argument in op._schema.arguments])


def _graphs(exported: Any) -> list[Any]:
    return [module.graph for module in exported.graph_module.modules() if hasattr(module, "graph")]


def _unknown_operators(exported: Any) -> set[Any]:
    import torch

    targets = {node.target for graph in _graphs(exported) for node in graph.nodes}
    return {op for op in targets if isinstance(op, torch._ops.OpOverload) and not _is_supported(op)}


def _decomposed(exported: Any) -> Any:
    """Takes apart the operators that the runtime does not know, and only those."""
    import torch

    unknown = _unknown_operators(exported)
    table = torch.export.default_decompositions().materialize() if unknown else {}
    # Decomposing also takes composite views apart, and turns in-place operators into plain ones.
    helps = any(op in table or op._can_decompose() or op._schema.is_mutable for op in unknown)
    # It also replaces a subclass, such as a weight of torchao, by the plain tensors within it.
    wraps = torch.utils._python_dispatch.is_traceable_wrapper_subclass
    if not helps and not any(map(wraps, exported.state_dict.values())):
        return exported
    with patching, of_any_length(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        exported = exported.run_decompositions(
            {op: f for op, f in table.items() if not _is_supported(op)}
        )
    # It has wrapped the custom operators that write to an argument, such as updates of a cache.
    if any("auto_functionalized" in str(node.target) for node in exported.graph.nodes):
        from torch.export import _remove_auto_functionalized_pass as unwrapping

        exported = unwrapping.unsafe_remove_auto_functionalized_pass(exported)
        # Only this dialect may be saved with operators that write.
        exported._verifiers = [torch._export.verifier.TrainingIRVerifier]
    return exported


def as_module(model: Any) -> Any:
    import torch

    if isinstance(model, torch.nn.Module):
        return model

    class Function(torch.nn.Module):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return model(*args, **kwargs)

    # Export names the inputs and matches dynamic_shapes by this. Built-in functions have none.
    with contextlib.suppress(ValueError):
        signature = inspect.signature(model)
        module = inspect.Parameter("_module", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [module, *signature.parameters.values()]
        vars(Function.forward)["__signature__"] = signature.replace(parameters=parameters)
    return Function()


def _distinct(args: Any) -> Any:
    """Export would take one tensor given twice for a single input."""
    import torch

    seen: set[int] = set()

    def separate(tensor: Any) -> Any:
        repeated = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone() if repeated else tensor

    return torch.utils._pytree.tree_map_only(torch.Tensor, separate, args)


def _name_result_types() -> None:
    """PyTorch cannot save a model that returns `x.max(0)`, for want of a name for that tuple."""
    import torch

    pytree = torch.utils._pytree
    for kind in torch.return_types.all_return_types:
        entry = pytree.SUPPORTED_SERIALIZED_TYPES.get(kind)
        if entry and entry.serialized_type_name == pytree.NO_SERIALIZED_TYPE_NAME_FOUND:
            name = f"torch.return_types.{kind.__name__}"
            pytree.SUPPORTED_SERIALIZED_TYPES[kind] = entry._replace(serialized_type_name=name)
            pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = kind


@if_slow("exporting")
def export(
    model: Any,
    args: Any,
    path: str | os.PathLike[str],
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> None:
    """Writes a standard .pt2 file. `args`, `kwargs` and `dynamic_shapes` go to `torch.export`."""
    torch = import_torch()
    from ._guards import missing_guards, without_needless_guards

    module, call = as_module(model), _distinct(as_call(args, kwargs))
    with noting_questions() as questions:
        traced = torch.export.export(module, *call, dynamic_shapes=dynamic_shapes)
    exported = _decomposed(traced)
    missing = missing_guards(module, traced, call, questions, decomposed=exported is not traced)
    if exported is traced:
        exported = without_needless_guards(exported, questions)
    exported._guards_code += missing
    _save(exported, path)


def save_exported(exported: Any, path: str | os.PathLike[str], bare: bool = False) -> None:
    """A `bare` file has no example inputs, and nothing about the source code or its paths."""
    exported = _decomposed(exported)
    if bare:
        exported.example_inputs = None
        for node in (node for graph in _graphs(exported) for node in graph.nodes):
            node.meta = {key: node.meta[key] for key in node.meta.keys() - _SOURCE_NOTES}
    _save(exported, path)


def _save(exported: Any, path: str | os.PathLike[str]) -> None:
    for graph in _graphs(exported):
        make_saveable(graph)
    _name_result_types()
    save_whole(exported, Path(path))


@if_slow("compiling")
def compile(
    model: Any,
    args: Any,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> Program:
    """Exports a model and loads it. The program has the weights as they are now."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "model.pt2"
        export(model, args, path, kwargs, dynamic_shapes)
        here = _host.device_option(tensors_of(model, args, kwargs))
        return Program(Loaded.from_temporary(path, here | options))
