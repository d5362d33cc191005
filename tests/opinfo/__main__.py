"""Takes PyTorch's OpInfo database through pumice.compile, and compares with the CPU.

Results are saved as they come, and a second run does only what is missing. The exit status is 1 if
a result is wrong or an entry crashes.
"""

import argparse
import contextlib
import gc
import io
import logging
import os
import random
import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .pool import run_jobs
from .report import DTYPES, Results, summary


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="REGEX", help="entries whose whole name matches one of these")
    add("--dtypes", default=",".join(DTYPES), help="default: %(default)s")
    add("--storage", choices=["buffer", "texture"], default="buffer", help="default: %(default)s")
    add("--eager", action="store_true", help="use C++'s eager operators, in every such layout")
    add("--jobs", type=int, default=1, help="worker processes")
    add("--sample", type=int, metavar="N", help="at most N samples of each entry, chosen by seed")
    add("--slice", type=int, metavar="N", help="only N pairs of entry and dtype, chosen by seed")
    add("--results", type=Path, default=Path("opinfo.json"), help="default: %(default)s")
    add("--retry", action="store_true", help="run saved entries that did not pass again")
    add("--deadline", type=float, default=float("inf"), metavar="SECONDS", help="stop after this")
    add("--patience", type=float, default=120, metavar="SECONDS", help="what counts as a hang")
    add("--report", action="store_true", help="only print the summary of the saved results")
    add("--verbose", action="store_true", help="list every saved failure")
    return parser.parse_args()


def run(options: argparse.Namespace, results: Results) -> None:
    start = time.monotonic()
    # The reference is the CPU, and CUDA would not survive a fork.
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    warnings.simplefilter("ignore")
    import torch

    import pumice

    from .cases import load_entries
    from .trial import Road, run_entry, warm_up

    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    entries = load_entries()
    setting = {
        "torch": torch.__version__,
        "caps": os.environ.get("PUMICE_CAPS", ""),
        "sample": options.sample,
        "storage": options.storage,
        "eager": options.eager,
    }
    if any(results.setting.get(key, value) != value for key, value in setting.items()):
        sys.exit(f"{results.path} has results for {results.setting}; choose another --results")
    results.setting |= setting

    jobs = [
        f"{name} {dtype}"
        for name, op in entries.items()
        for dtype in options.dtypes.split(",")
        if op.supports_dtype(getattr(torch, dtype), "cpu")
        and any(re.fullmatch(pattern, name) for pattern in options.names or [".*"])
    ]
    if options.slice is not None:
        jobs = random.Random(0).sample(jobs, min(options.slice, len(jobs)))
    # An entry is classified once, with its first dtype.
    classifying = set({job.split()[0]: job for job in reversed(jobs)}.values())
    done = [key for key, r in results.entries.items() if r["status"] == "pass" or not options.retry]
    # The longest entries are among nn.functional, and should not come last.
    jobs = sorted(set(jobs) - set(done), key=lambda job: (not job.startswith("nn."), job))

    def work(job: str, report: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
        name, dtype = job.split()
        kind = results.entries.get(job, {}).get("kind")
        classify = job in classifying and kind is None and not options.eager
        # A failed export prints its whole graph.
        with contextlib.redirect_stderr(io.StringIO()):
            result = run_entry(
                entries[name], getattr(torch, dtype), options.sample, classify, road, report
            )
        return ({"kind": kind} if kind else {}) | result | {"device": device_name()}

    def device_name() -> str:
        return pumice.asarray(torch.zeros(1)).device.name

    road = Road(options.storage, options.eager)
    if not options.eager:
        warm_up()
    gc.freeze()
    saved = time.monotonic()
    left = len(jobs)
    for job, result in run_jobs(work, jobs, options.jobs, options.patience):
        if device := result.pop("device", None):
            results.setting["device"] = device
        results.entries[job] = result
        left -= 1
        if time.monotonic() - saved > 5:
            results.save()
            saved = time.monotonic()
        if time.monotonic() - start > options.deadline:
            break
    print(f"ran {len(jobs) - left} in {time.monotonic() - start:.0f} s; {left} are left")


def main() -> int:
    options = parse_arguments()
    results = Results(options.results)
    if not options.report:
        try:
            run(options, results)
        finally:
            results.save()
    print(summary(results, options.verbose))
    return any(result["status"] in ("wrong", "crash") for result in results.entries.values())


if __name__ == "__main__":
    sys.exit(main())
