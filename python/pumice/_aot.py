"""From the graph that Dynamo has captured to forward and backward graphs of ATen operators."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointPolicy

from . import _aot_writes, _decompositions, _fused
from ._attention import with_strides


def _partition(joint: Any, *args: Any, **kwargs: Any) -> Any:
    """A program cannot draw the same numbers twice, so the backward pass gets them saved."""
    for node in joint.graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_random and "recompute" in node.meta:
            parts = node.users if isinstance(node.meta.get("val"), (tuple, list)) else ()
            for saved in (node, *parts):
                saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, *args, **kwargs)


def _autocast(x: Any) -> Any:
    casts = torch.is_autocast_enabled("cpu") and getattr(x, "dtype", None) in _fused.FLOATS
    return x.to(torch.get_autocast_dtype("cpu")) if casts else x


def _attention(*args: Any, **kwargs: Any) -> Any:
    given = [*args, *(kwargs.pop(name) for name in ("query", "key", "value")[len(args) :])]
    # The device has its own way to the fused form.
    if given[0].is_cpu and not _fused.is_transformed():
        given = [_autocast(x) for x in given]
        kwargs = {name: _autocast(x) for name, x in kwargs.items()}
        result = _fused.attention(*given, **kwargs)
        if result is not NotImplemented:
            return result
    return with_strides(functional.scaled_dot_product_attention(*given, **kwargs), *given, **kwargs)


def _replace_attention(module: Any) -> None:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if node.target is functional.scaled_dot_product_attention:
                    node.target = _attention
            part.recompile()


def trace(module: Any, inputs: Sequence[Any], compiler: Callable[..., Any]) -> Callable[..., Any]:
    table = _decompositions.table()
    if device := sys.modules.get("pumice.torch._tracing"):
        table = {op: device.keeping_strides(op, steps) for op, steps in table.items()}
    tracer = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=compiler,
        decompositions=table,
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )
    # The CPU's own kernels for attention have no decomposition.
    _replace_attention(module)
    with sdpa_kernel(SDPBackend.MATH), _aot_writes.traced_exactly():
        return tracer(module, inputs)  # type: ignore[no-any-return]
