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
import torch
from numpy.typing import NDArray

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
    """What counts is that the lowest estimate of each problem is a fast tiling."""
    problem, time, terms = map(torch.from_numpy, trials)
    excess = (time / torch.from_numpy(trials.best())[problem]).log()

    def by_problem(x: Any) -> Any:
        return x.new_zeros(int(problem.max()) + 1).index_add(0, problem, x)

    count = by_problem(torch.ones_like(time))
    # Each weight is the logarithm of the share that its term has of a time.
    unit = (terms != 0).sum(0) / (terms / time[:, None]).sum(0)
    shares = torch.full_like(unit, -3.5, requires_grad=True)
    optimizer = torch.optim.Adam([shares], 0.1)
    for _ in range(1000):
        errors = (terms @ (shares.exp() * unit) / time).log()
        # An error that all tilings of a problem have does little harm.
        errors = errors - 0.8 * (by_problem(errors) / count)[problem]
        misfit = torch.nn.functional.smooth_l1_loss(errors, 0 * time, beta=0.04, reduction="none")
        chance = (-(errors + excess) / 0.04).exp()
        loss = by_problem(misfit) / count + by_problem(chance * excess) / by_problem(chance)
        optimizer.zero_grad()
        # The pull keeps a term that these trials can do without from becoming free.
        (loss.mean() + 1e-5 * (shares + 3.5).square().sum()).backward()
        optimizer.step()
    return np.asarray((shares.exp() * unit).detach())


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
