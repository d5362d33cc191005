"""From the graph that Dynamo has captured to forward and backward graphs of ATen operators."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointPolicy

from . import _aot_writes, _fx
from ._attention import with_strides

aten = torch.ops.aten


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    """Only the mask is random, so only that is saved where a checkpoint recomputes the rest."""
    if train is False:
        return NotImplemented
    kept = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


@functools.cache
def _decompositions() -> dict[Any, Any]:
    extra = [
        aten.native_batch_norm,
        aten._native_batch_norm_legit,
        aten.reflection_pad2d_backward,
        aten.upsample_nearest2d_backward,
    ]
    table = dict(core_aten_decompositions()) | get_decompositions(extra)
    missing = {op: function for op, function in table.items() if not _fx.is_supported(op)}
    return missing | {aten.native_dropout.default: _dropout}


def _partition(joint: Any, *args: Any, **kwargs: Any) -> Any:
    """A program cannot draw the same numbers twice, so the backward pass gets them saved."""
    for node in joint.graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if is_random and "recompute" in node.meta:
            parts = node.users if isinstance(node.meta.get("val"), (tuple, list)) else ()
            for saved in (node, *parts):
                saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **kwargs)


def _attention(*args: Any, **kwargs: Any) -> Any:
    given = [*args, *(kwargs.pop(name) for name in ("query", "key", "value")[len(args) :])]
    return with_strides(functional.scaled_dot_product_attention(*given, **kwargs), *given, **kwargs)


def _keep_strides_of_attention(module: Any) -> None:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if node.target is functional.scaled_dot_product_attention:
                    node.target = _attention
            part.recompile()


def trace(module: Any, inputs: Sequence[Any], compiler: Callable[..., Any]) -> Callable[..., Any]:
    table = _decompositions()
    if device := sys.modules.get("pumice.torch._tracing"):
        table = {op: device.keeping_strides(op, steps) for op, steps in table.items()}
    tracer = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=compiler,
        decompositions=table,
        partition_fn=_partition,
    )
    # The CPU's own kernels for attention have no decomposition.
    _keep_strides_of_attention(module)
    with sdpa_kernel(SDPBackend.MATH), _aot_writes.traced_exactly():
        return tracer(module, inputs)  # type: ignore[no-any-return]
