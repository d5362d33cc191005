"""One entry in one dtype."""

import functools
import io
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch._export.utils

import pumice

from . import judge
from .cases import Batch, Case, cases_of, is_tensor
from .eager import eager_program

# From best to worst. An entry has the worst status of its samples.
STATUSES = ("pass", "unexportable", "refused", "wrong", "crash")
BATCH = 32
# A sample alone costs as much as ten in a batch, so a failing entry is not followed to its end.
MOST_FAILURES = 8
MOST_FAILURES_WITHOUT_A_PASS = 3

Failure = tuple[str, str]


@dataclass
class Road:
    """Through pumice.compile with a storage, or with `eager` through C++'s eager operators."""

    storage: str
    eager: bool

    def program(self, batch: Batch) -> Any:
        if self.eager:
            return eager_program(batch, self.storage)
        return pumice.compile(batch, batch.inputs(), storage=self.storage)


@dataclass
class Reference:
    case: Case
    results: list[Any]
    inputs_after: list[Any]
    random: bool

    @property
    def is_complex(self) -> bool:
        return any(is_tensor(x) and x.is_complex() for x in self.results + self.inputs_after)


def _reference(case: Case) -> Reference | None:
    """None if PyTorch itself rejects the sample."""
    state, tensors = torch.get_rng_state(), case.tensors()
    try:
        results = case(tensors)
    except Exception:
        return None
    return Reference(case, results, tensors, random=not torch.get_rng_state().equal(state))


def _brief(error: Exception) -> str:
    lines = [line.strip() for line in str(error).strip().splitlines()] or [""]
    if isinstance(error, pumice.UnsupportedError) and len(lines) > 2:
        return "; ".join(lines[1:-1])[:400]
    return f"{type(error).__name__}: {' '.join(lines[:3])}"[:400]


def _decomposed(batch: Batch) -> Any:
    return torch.export.export(batch, batch.inputs()).run_decompositions()


def _is_exportable(batch: Batch) -> bool:
    try:
        exported = _decomposed(batch)
        torch.export.save(exported, io.BytesIO())
        # Export can also give a program whose own assertions fail, as for a mask that broadcasts.
        exported.module()(*batch.inputs())
    except Exception:
        return False
    return True


def warm_up() -> None:
    """PyTorch's first export takes seconds, which forked workers then need not spend."""
    # Each decomposition would also search all operators again, which takes most of its time.
    utils = torch._export.utils
    if search := getattr(utils, "_collect_all_valid_cia_ops_for_namespace", None):
        utils._collect_all_valid_cia_ops_for_namespace = functools.cache(search)
    _is_exportable(Batch([Case(torch.nn.functional.silu, 0, (torch.zeros(2),), {})]))


def _first_outside_core(exported: Any) -> str | None:
    for node in exported.graph.nodes:
        op = node.target
        if is_tensor(value := node.meta.get("val")) and value.is_complex():
            return "complex"
        if not isinstance(op, torch._ops.OpOverload) or torch.Tag.core in op.tags:
            continue
        if not op.name().startswith(("aten::_assert", "aten::sym_constrain")):
            return str(op)
    return None


def _outside_core(cases: Sequence[Case]) -> str | None:
    """An operator outside Core ATen that PyTorch's own decompositions leave."""
    batch = Batch(cases)
    try:
        exported = torch.export.export(batch, batch.inputs())
        return _first_outside_core(exported) and _first_outside_core(exported.run_decompositions())
    except Exception:
        return "unexportable"


def _complaints(references: Sequence[Reference], dtype: Any, road: Road) -> list[str | None]:
    batch = Batch([reference.case for reference in references])
    program = road.program(batch)
    inputs = batch.inputs()
    calls = [program(*inputs)]
    if any(reference.random for reference in references):
        calls += [program(*batch.inputs()) for _ in range(judge.DRAWS - 1)]

    def complaint(index: int, reference: Reference) -> str | None:
        case, results = reference.case, calls[0][index]
        if wrong := judge.wrong_types(results, reference.results):
            return wrong
        if reference.random:
            expected = [case(case.tensors()) for _ in calls]
            return judge.wrong_distribution(case, dtype, [call[index] for call in calls], expected)
        return judge.wrong_values(case, dtype, results, reference.results) or judge.wrong_inputs(
            case, dtype, inputs[0][index], reference.inputs_after
        )

    return [complaint(*entry) for entry in enumerate(references)]


def _attempt(
    references: Sequence[Reference], dtype: Any, road: Road
) -> list[Failure | None] | None:
    """The outcome of each, or None if several could not be run together."""
    try:
        return [("wrong", text) if text else None for text in _complaints(references, dtype, road)]
    except Exception as error:
        if len(references) > 1:
            return None
        if isinstance(error, pumice.UnsupportedError):
            return [("refused", _brief(error))]
        ours = road.eager or _is_exportable(Batch([references[0].case]))
        return [("crash" if ours else "unexportable", _brief(error))]


def _batches(references: list[Reference]) -> list[list[Reference]]:
    """A long entry starts with one sample alone, which shows cheaply if all will fail."""
    head = 1 if len(references) > BATCH // 4 else 0
    rest = [references[i : i + BATCH] for i in range(head, len(references), BATCH)]
    return [references[:1], *rest] if head else rest


def _kind(references: list[Reference], progress: Callable[[str], None]) -> str:
    if any(reference.is_complex for reference in references):
        return "complex"
    for batch in _batches(references):
        progress("classifying")
        if outside := _outside_core([reference.case for reference in batch]):
            return outside
    return "core"


def run_entry(
    op: Any,
    dtype: Any,
    limit: int | None,
    classify: bool,
    road: Road,
    report: Callable[[dict[str, Any]], None],
) -> dict[str, Any]:
    """`report` gets what is known so far before each step, in case the step never returns."""
    start = time.monotonic()
    references = [found for found in map(_reference, cases_of(op, dtype, limit)) if found]
    result: dict[str, Any] = {"samples": len(references), "passed": 0, "failures": []}
    failures = result["failures"]

    def progress(doing: str) -> None:
        report(result | {"doing": doing})

    if classify and references:
        result["kind"] = _kind(references, progress)
    pending = _batches(references)
    while pending:
        if len(failures) >= (MOST_FAILURES if result["passed"] else MOST_FAILURES_WITHOUT_A_PASS):
            break
        batch = pending.pop(0)
        progress(f"{batch[0].case} and {len(batch) - 1} more")
        # After a failure the rest are likely to fail, and cannot share an export.
        outcomes = (
            None
            if failures and not result["passed"] and batch[1:]
            else _attempt(batch, dtype, road)
        )
        if outcomes is None:
            pending[:0] = [[reference] for reference in batch]
            continue
        for reference, failure in zip(batch, outcomes, strict=True):
            if failure:
                failures.append(
                    {"status": failure[0], "sample": str(reference.case), "why": failure[1]}
                )
        result["passed"] += outcomes.count(None)
    result["untried"] = sum(map(len, pending))
    failures.sort(key=lambda failure: -STATUSES.index(failure["status"]))
    result["status"] = failures[0]["status"] if failures else "pass"
    del failures[MOST_FAILURES:]
    return result | {"seconds": round(time.monotonic() - start, 2)}
