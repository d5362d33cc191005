"""a @ b.T in Triton, for N and K that the tile divides."""

# mypy: disable-error-code="untyped-decorator"
from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * height + tl.arange(0, height)[:, None]
    columns = tl.program_id(1) * width + tl.arange(0, width)[None, :]
    left = a + rows * k + tl.arange(0, depth)[None, :]
    right = b + columns * k + tl.arange(0, depth)[:, None]
    total = tl.zeros((height, width), tl.float32)
    for done in range(0, k, depth):
        total = tl.dot(tl.load(left + done, mask=rows < m), tl.load(right + done), total)
    tl.store(c + rows * n + columns, total.to(tl.float16), mask=rows < m)


def linear(a: Any, b: Any, tile: tuple[int, int, int, int]) -> Any:
    (m, k), n = a.shape, len(b)
    height, width, depth, warps = tile
    c = torch.empty(m, n, dtype=a.dtype, device=a.device)
    grid = triton.cdiv(m, height), n // width
    _kernel[grid](a, b, c, m, n, k, height, width, depth, num_warps=warps, num_stages=3)
    return c
