"""A determinant comes with LU factors, which its gradient takes to be those that the CPU makes."""

import functools
from typing import Any

import torch

DETERMINANTS = (torch.ops.aten._linalg_det.default, torch.ops.aten._linalg_slogdet.default)


@functools.cache
def _transposes(op: Any) -> bool:
    with torch.utils._python_dispatch._disable_current_modes():
        upper = torch.tensor([[2.0, 1.0], [0.0, 2.0]], dtype=torch.float32, device="cpu")
        return bool(op(upper)[-2][0, 1] == 0)


def as_factored(op: Any, a: Any) -> Any:
    """To spare LAPACK a copy, PyTorch factors the transpose of a real, row-major matrix."""
    fits = a.dim() > 1 and a.is_contiguous() and not a.is_complex()
    return a.mT if fits and _transposes(op) else a
