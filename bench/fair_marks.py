"""Large matmuls and attention beside CUDA on the instructions that Vulkan can reach.

cuBLAS and cuDNN use Hopper's own, which it cannot. The marks are a plain Triton matmul on mma.sync,
with the best of a few tiles, and FlashAttention-2. Times are the GPU's, as in the hunt.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import attention, functional

import pumice

from .contest import error_of
from .hunt import cuda_microseconds

_MATMULS = ((4096, 4096, 4096), (4608, 3072, 15360), (1500, 3072, 768), (1500, 768, 3072))
_ATTENTIONS = ((24, 4608, 128), (12, 1500, 64), (16, 4096, 40))
# Rows, columns, K and warps.
_TILES = ((128, 128, 64, 4), (128, 256, 64, 8), (64, 128, 64, 4))


def _triton_matmuls() -> list[Callable[..., Any]]:
    os.environ["DISABLE_MMA_V3"] = "1"
    from .triton_matmul import linear

    return [partial(linear, tile=tile) for tile in _TILES]


def _flash_attention(*operands: Any) -> Any:
    with attention.sdpa_kernel(attention.SDPBackend.FLASH_ATTENTION):
        return functional.scaled_dot_product_attention(*operands)


def _rates(
    flops: float, function: Any, marks: Sequence[Any], shapes: Sequence[tuple[int, ...]]
) -> dict[str, float]:
    inputs = [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in shapes]
    on_host = tuple(x.cpu() for x in inputs)
    program = pumice.compile(lambda *x: function(*x), on_host)
    for output in (program(*on_host), *(mark(*inputs) for mark in marks)):
        if (error := error_of(output, function(*inputs))) > 2e-3:
            raise pumice.Error(f"a result is off by {error:.1e}")
    times = {
        "pumice": program.profile(*on_host).microseconds,
        "mark": min(cuda_microseconds(mark, inputs) for mark in marks),
        "cuda": cuda_microseconds(function, inputs),
    }
    return {name: flops / time / 1e6 for name, time in times.items()}


def run() -> dict[str, dict[str, float]]:
    """TFLOP/s in float16, by problem and contender."""
    results = {}
    for m, n, k in _MATMULS:
        results[f"matmul {m}x{n}x{k}"] = _rates(
            2 * m * n * k, functional.linear, _triton_matmuls(), [(m, k), (n, k)]
        )
    for heads, tokens, size in _ATTENTIONS:
        results[f"attention, {heads} heads of {tokens}x{size}"] = _rates(
            4 * heads * tokens * tokens * size,
            functional.scaled_dot_product_attention,
            [_flash_attention],
            [(1, heads, tokens, size)] * 3,
        )
    for name, rates in results.items():
        listed = ", ".join(f"{contender} {rate:.0f}" for contender, rate in rates.items())
        print(f"{name}: {listed} TFLOP/s; {rates['pumice'] / rates['mark']:.0%} of the mark")
    return results
