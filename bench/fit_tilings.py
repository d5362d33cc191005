"""Fits the cost model of src/kernels/estimate.cpp to the trials of the tuner.

PUMICE_DEBUG=2 pumice inspect MODEL --tune 2> trials.log
python -m bench.fit_tilings trials.log ... > src/kernels/weights.inc
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Floats = NDArray[np.floating[Any]]

KERNELS = 6


def fit(terms: Floats, kernel: NDArray[np.int_], problem: NDArray[np.int_], time: Floats) -> Floats:
    """What counts is the order within a problem, above all among its fastest tilings."""
    best = np.full(problem.max() + 1, np.inf)
    np.minimum.at(best, problem, time)
    importance = (best[problem] / time) ** 1.5
    totals = np.bincount(problem, importance)

    start = np.tile(0.3 / np.maximum(terms.mean(axis=0), 0.3), KERNELS)

    def residuals(flat: Floats) -> Floats:
        predicted = (terms * flat.reshape(KERNELS, -1)[kernel]).sum(axis=1)
        error = np.log(predicted / time)
        shared = (np.bincount(problem, importance * error) / totals)[problem]
        # The pull toward the start settles the weights of terms that no sample exercises.
        pull = 0.03 * (flat / start - 1)
        return np.concatenate([importance * (error - 0.8 * shared), pull])

    found = least_squares(
        residuals,
        start,
        bounds=(0, np.inf),
        x_scale="jac",
        loss="soft_l1",
        f_scale=0.05,
        max_nfev=150,
    )
    return np.asarray(found.x.reshape(KERNELS, -1))


def main() -> None:
    lines = (line for path in sys.argv[1:] for line in Path(path).read_text().splitlines())
    # The columns: a label, the problem, the tiling, the check, the time, the family and the terms.
    rows = [line.split(";") for line in lines if line.startswith("pumice: trial;")]
    rows = [row for row in rows if row[3] == "right"]
    problem = np.unique([row[1] for row in rows], return_inverse=True)[1]
    time, kernel = np.array([float(row[4]) for row in rows]), np.array([int(row[5]) for row in rows])
    terms = np.array([row[6].split(",") for row in rows], dtype=float)
    weights = fit(terms, kernel, problem, time)

    predicted = (terms * weights[kernel]).sum(axis=1)
    groups = [problem == i for i in range(problem.max() + 1)]
    losses = [time[group][predicted[group].argmin()] / time[group].min() for group in groups]
    print(f"chosen over best: mean {np.mean(losses):.3f}, worst {max(losses):.2f}", file=sys.stderr)
    print("// Fitted with bench/fit_tilings.py.")
    for row in weights:
        print("{" + ", ".join(f"{weight:.3g}" if weight > 1e-6 else "0" for weight in row) + "},")


if __name__ == "__main__":
    main()
