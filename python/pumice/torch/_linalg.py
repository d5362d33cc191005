"""Factorizations have LAPACK's strides, and raise PyTorch's errors at once."""

from collections.abc import Callable
from typing import Any

import torch

from .._determinants import DETERMINANTS, as_factored
from ._devices import synchronize
from ._fallback import explaining
from ._private import family_of, tree_leaves

aten = torch.ops.aten

# The names under which they report a matrix that is at fault.
_REPORTING = {
    "linalg_cholesky_ex": "torch.linalg.cholesky_ex",
    "linalg_inv_ex": "linalg.inv_ex",
    "linalg_lu_factor_ex": "torch.linalg.lu_factor_ex",
    "_linalg_solve_ex": "torch.linalg.solve_ex",
}
FAMILIES = {
    *_REPORTING,
    *("cholesky", "cholesky_inverse", "cholesky_solve", "triangular_solve"),
    *("linalg_lu", "lu_unpack", "linalg_lu_solve", "linalg_solve_triangular"),
    *("linalg_qr", "geqrf", "linalg_householder_product", "ormqr"),
    *("_linalg_det", "_linalg_slogdet"),
}


def _by_columns(x: Any) -> Any:
    return x.mT.contiguous().mT if x.dim() > 1 else x


def _row_major_results(family: str, kwargs: dict[str, Any]) -> set[int]:
    """The positions of the results that are no column-major matrices."""
    if family == "_linalg_solve_ex":
        return {2, 3} if kwargs.get("left", True) else {0, 2, 3}
    if family == "linalg_lu_solve":
        return set() if kwargs.get("left", True) else {0}
    return {
        "geqrf": {1},
        "linalg_lu": {0, 1, 2},
        "lu_unpack": {0, 1, 2},
        "_linalg_det": {0, 2},
        "_linalg_slogdet": {0, 1, 3},
    }.get(family, {1, 2} if family in _REPORTING else set())


def as_lapack(op: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    family = family_of(op)

    def run(*args: Any, check_errors: bool = False, **kwargs: Any) -> Any:
        if op in DETERMINANTS:
            args = (as_factored(op, *args),)
        results = tree_leaves(
            kernel(*(x.resolve_neg() if torch.is_tensor(x) else x for x in args), **kwargs)
        )
        if check_errors:
            aten._linalg_check_errors(results[-1], _REPORTING[family], is_matrix=args[0].dim() == 2)
        if family in ("cholesky", "cholesky_inverse"):
            synchronize(args[0].device)
        plain = _row_major_results(family, kwargs)
        results = [x if i in plain else _by_columns(x) for i, x in enumerate(results)]
        return tuple(results) if len(results) > 1 else results[0]

    return explaining(op, run)
