"""Whether a result agrees with PyTorch's on the CPU. Each check returns a complaint, or None."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.testing._comparison import default_tolerances

from .cases import Case, is_inexact, is_tensor, widened

DRAWS = 64
# Two samples of one distribution exceed this Kolmogorov-Smirnov distance once in 10^8 times.
_FURTHEST = math.sqrt(-math.log(1e-8 / 2) / DRAWS)
# These may give the position of any of several equal elements. The number says where `dim` comes.
_ANY_OF_EQUALS = {"topk": 2, "kthvalue": 2, "median": 1, "nanmedian": 1, "mode": 1, "sort": 1}


def tolerances(op: Any, input_dtype: Any, dtype: Any) -> tuple[float, float]:
    """The rtol and atol of `assert_close`, or the entry's overrides in PyTorch's own tests."""
    rtol, atol = default_tolerances(dtype)
    for entry in op.decorators:
        if getattr(entry, "device_type", None) not in (None, "cpu", "cuda"):
            continue
        for decorator in getattr(entry, "decorators", [entry]):
            override = getattr(decorator, "d", {}).get(input_dtype)
            if hasattr(override, "rtol"):
                rtol, atol = max(rtol, override.rtol), max(atol, override.atol)
            elif override is not None:
                atol = max(atol, override)
    return rtol, atol


def wrong_types(actual: Sequence[Any], expected: Sequence[Any]) -> str | None:
    def kind(value: Any) -> str:
        return f"{value.dtype}{list(value.shape)}" if is_tensor(value) else type(value).__name__

    got, want = [kind(value) for value in actual], [kind(value) for value in expected]
    return None if got == want else f"gives {got}, not {want}"


def _settled(case: Case, results: Sequence[Any]) -> list[Any]:
    """The results without what PyTorch leaves open."""
    name = case.op.name
    if "empty" in name:
        return []
    if name in ("resize_", "resize_as_"):
        return [results[0].flatten()[: case.args[0].numel()]]
    if name == "argsort" and not case.kwargs.get("stable"):
        name, results = "sort", [torch.sort(*case.args, **case.kwargs)[0], results[0]]
    if name not in _ANY_OF_EQUALS or len(results) != 2 or case.args[0].dim() == 0:
        return list(results)
    if case.kwargs.get("stable"):
        return list(results)
    x, (values, positions) = case.args[0], results
    dim = (*case.args[_ANY_OF_EQUALS[name] :], case.kwargs.get("dim", -1))[0]
    if positions.dim() < x.dim():
        values, positions = values.unsqueeze(dim), positions.unsqueeze(dim)
    inside = (positions >= 0) & (positions < x.shape[dim])
    distinct = positions.sort(dim).values.diff(dim=dim) != 0
    found = x.gather(dim, positions * inside)
    if name == "topk" and not (*case.args[4:], case.kwargs.get("sorted", True))[0]:
        values, found = values.sort(dim).values, found.sort(dim).values
    return [values, found, inside, distinct]


def settled_gradients(case: Case, gradients: Sequence[Any]) -> list[Any]:
    """Where PyTorch leaves open which of several equal elements gets which, these are sorted."""
    if case.op.name not in (*_ANY_OF_EQUALS, "msort") or case.kwargs.get("stable"):
        return list(gradients)
    values, order = gradients[0].flatten().sort()
    return [values[case.args[0].detach().flatten()[order].argsort(stable=True)]]


def _in_float64(case: Case, index: int) -> Any:
    wide = case.in_float64()
    try:
        return _settled(wide, wide(wide.tensors()))[index]
    except Exception:
        return None


def wrong_values(
    case: Case, dtype: Any, actual: Sequence[Any], expected: Sequence[Any]
) -> str | None:
    """PyTorch rounds too. So a float also passes if it is as near to the result in float64 as
    PyTorch's furthest element is, plus the tolerance."""
    pairs = zip(_settled(case, actual), _settled(case, expected), strict=True)
    for index, (got, want) in enumerate(pairs):
        if not is_tensor(want):
            if got != want:
                return f"result {index} is {got}, not {want}"
            continue
        good = torch.eq(widened(got), widened(want))
        if is_inexact(want):
            rtol, atol = tolerances(case.op, dtype, want.dtype)
            got, want = widened(got), widened(want)
            good = torch.isclose(got, want, rtol, atol, equal_nan=True)
            exact = None if good.all() else _in_float64(case, index)
            if is_tensor(exact) and exact.shape == want.shape:
                own_error = (want - exact).abs().nan_to_num(0, 0, 0).max().item()
                good |= torch.isclose(got, exact.to(got.dtype), rtol, atol + own_error)
        if not good.all():
            bad = (~good).flatten().nonzero()[:, 0]
            shown = [
                f"[{i}] {got.flatten()[i].item():.9g} for {want.flatten()[i].item():.9g}"
                for i in bad[:3].tolist()
            ]
            return f"result {index} differs in {len(bad)} of {good.numel()}: {', '.join(shown)}"
    return None


def wrong_inputs(
    case: Case, dtype: Any, actual: Sequence[Any], expected: Sequence[Any]
) -> str | None:
    """The inputs after the call, to which an operator may have written. None stands for any."""
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if want is None or got.shape != want.shape:
            continue
        rtol, atol = tolerances(case.op, dtype, want.dtype) if is_inexact(want) else (0, 0)
        good = torch.isclose(got, want, rtol, atol, equal_nan=True)
        if is_inexact(want) and not good.all():
            wide = case.in_float64()
            wide(exact := wide.tensors())
            good |= torch.isclose(widened(got), exact[index], rtol, atol)
        if not good.all():
            return f"input {index} differs after the call"
    return None


def _statistics(draws: Sequence[Any]) -> dict[str, Any]:
    """Figures of each draw. Unlike the elements of one draw, they are surely independent."""
    reals = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in draws]
    x = torch.stack([draw.double().flatten() for draw in reals]).nan_to_num(0, 1e30, -1e30)
    return {
        "mean": x.mean(1),
        "spread": x.std(1, correction=0),
        "minimum": x.amin(1),
        "maximum": x.amax(1),
        "first element": x[:, 0],
        "last element": x[:, -1],
    }


def wrong_distribution(
    case: Case, dtype: Any, actual: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]
) -> str | None:
    """Both sides are the results of DRAWS calls."""
    for index, sample in enumerate(expected[0]):
        if not is_tensor(sample) or sample.numel() == 0:
            continue
        rtol, atol = tolerances(case.op, dtype, sample.dtype)
        ours, theirs = (_statistics([draw[index] for draw in side]) for side in (actual, expected))
        for name, want in theirs.items():
            slack = atol + rtol * want.abs().max()
            for a, b in ((ours[name], want), (want, ours[name])):
                lead = (a <= a[:, None]).sum(1) - (b <= a[:, None] + slack).sum(1)
                if lead.max() / DRAWS > _FURTHEST:
                    return (
                        f"the {name} of result {index} is {ours[name].mean():.4g} ± "
                        f"{ours[name].std():.2g}, not {want.mean():.4g} ± {want.std():.2g}"
                    )
    return None
