"""Fits the cost model of src/kernels/estimate.cpp to the trials of the tuner.

PUMICE_DEBUG=2 pumice inspect MODEL --tune 2> trials.log
python -m bench.fit_tilings trials.log ...

It rewrites src/kernels/cost_terms.inc. A weight that no trial exercises stays as it is.
"""

import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.sparse import csr_array

Floats = NDArray[np.floating[Any]]

WEIGHTS = Path(__file__).parent.parent / "src" / "kernels" / "cost_terms.inc"


class Trials(NamedTuple):
    problem: NDArray[np.int_]
    time: Floats
    terms: Floats
    """A column for each weight of each family."""

    def best(self) -> Floats:
        best = np.full(self.problem.max() + 1, np.inf)
        np.minimum.at(best, self.problem, self.time)
        return best

    def losses(self, weights: Floats) -> Floats:
        """For each problem, the time of the tiling that the weights choose over the best time."""
        order = np.lexsort((self.terms @ weights, self.problem))
        chosen = order[np.unique(self.problem[order], return_index=True)[1]]
        return np.asarray(self.time[chosen] / self.best())


def read_trials(paths: list[str], names: list[str], families: int) -> Trials:
    lines = (line for path in paths for line in Path(path).read_text().splitlines())
    # The columns: a label, the problem, the tiling, the check, the time, the family and the terms.
    rows = [line.split(";") for line in lines if line.startswith("pumice: trial;")]
    rows = [row for row in rows if len(row) == 7 and row[3] == "right"]
    logged = [dict(term.split("=") for term in row[6].split()) for row in rows]
    own = np.array([[one.get(name, 0) for name in names] for one in logged], dtype=float)
    terms = np.zeros((len(rows), families, own.shape[1]))
    terms[np.arange(len(rows)), [int(row[5]) for row in rows]] = own
    # Tilings without cooperative matrices compete only among themselves.
    keys = [f"{row[1]} {row[2].startswith('portable')}" for row in rows]
    times = np.array([float(row[4]) for row in rows])
    return Trials(np.unique(keys, return_inverse=True)[1], times, terms.reshape(len(rows), -1))


def fit(trials: Trials) -> Floats:
    """What counts is the order within a problem, above all among its fastest tilings."""
    problem, time, terms = trials
    importance = (trials.best()[problem] / time) ** 1.5
    share = importance / np.bincount(problem, importance)[problem]
    mean_by_problem = csr_array((share, (problem, np.arange(len(problem)))))
    # The pull toward this start settles the weights of terms that few trials exercise.
    start = 0.3 / np.maximum(terms.sum(axis=0) / (terms != 0).sum(axis=0), 0.3)
    pull = 0.03 / start

    def within_problems(errors: Floats) -> Floats:
        return np.asarray(
            importance[:, None] * (errors - 0.8 * (mean_by_problem @ errors)[problem])
        )

    def residuals(weights: Floats) -> Floats:
        errors = np.log(terms @ weights / time)[:, None]
        return np.concatenate([within_problems(errors)[:, 0], pull * (weights - start)])

    def slopes(weights: Floats) -> Floats:
        return np.concatenate([within_problems(terms / (terms @ weights)[:, None]), np.diag(pull)])

    robust = {"loss": "soft_l1", "f_scale": 0.05, "x_scale": "jac", "max_nfev": 100}
    return np.asarray(least_squares(residuals, start, slopes, (0, np.inf), **robust).x)


def main() -> None:
    text = WEIGHTS.read_text()
    table = {name: row.split(",") for name, row in re.findall(r"PUMICE_TERM\((\w+),(.*)\)", text)}
    by_family = np.array(list(table.values()), dtype=float).T
    trials = read_trials(sys.argv[1:], list(table), len(by_family))
    weights = by_family.flatten()
    before, used = trials.losses(weights), trials.terms.any(axis=0)
    weights[used] = fit(trials._replace(terms=trials.terms[:, used]))
    for name, losses in (("before", before), ("after", trials.losses(weights))):
        print(f"chosen over best, {name}: mean {losses.mean():.3f}, worst {losses.max():.2f}")
    lines = [line for line in text.splitlines() if line.startswith("//")]
    for name, row in zip(table, weights.reshape(by_family.shape).T, strict=True):
        numbers = ", ".join(f"{x:.3g}" if x > 1e-6 else "0" for x in row)
        lines.append(f"PUMICE_TERM({name}, {numbers})")
    WEIGHTS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
