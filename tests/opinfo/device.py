"""Runs PyTorch's own test databases on the device "vulkan", beside the CPU.

An entry is "strict" if all its samples pass without the CPU's help, and "fallback" if they pass
with it. The exit status is 1 if a result is wrong or an entry crashes.
"""

import argparse
import collections
import gc
import json
import os
import random
import re
import sys
import time
import warnings
from pathlib import Path

from .pool import run_jobs

SUITES = ("operators", "gradients", "compiled", "errors", "modules", "optimizers")
DTYPES = ("float32", "float16", "bfloat16", "complex64")
STATES = ("strict", "fallback", "refused", "wrong", "crash")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo.device", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="REGEX", help="entries whose whole name matches one of these")
    add("--suites", nargs="+", choices=SUITES, default=SUITES)
    add("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    add("--jobs", type=int, default=1, help="worker processes")
    add("--sample", type=int, metavar="N", help="at most N samples of each entry, chosen by seed")
    add("--slice", type=int, metavar="N", help="only N entries of each suite, chosen by seed")
    add("--results", type=Path, default=Path("opinfo-device.json"), help="default: %(default)s")
    add("--retry", action="store_true", help="run saved entries that went wrong or raised again")
    add("--deadline", type=float, default=float("inf"), metavar="SECONDS", help="stop after this")
    add("--verbose", action="store_true", help="also list the entries that raise an error")
    return parser.parse_args()


def summary(results, verbose):
    counts = collections.defaultdict(collections.Counter)
    listed = []
    for job, result in sorted(results.items()):
        suite, dtype, _ = job.split("/")
        counts[suite, dtype][result["status"]] += 1
        if result["status"] in STATES[2 if verbose else 3 :]:
            listed.append(f"{job}: {result['status']}: {result.get('why') or result['failures']}")
    rows = [("suite", "dtype", "entries", *STATES)] + [
        (*key, sum(found[state] for state in STATES), *(found[state] for state in STATES))
        for key, found in counts.items()
    ]
    return "\n".join(listed + ["".join(f"{cell:>11}" for cell in row) for row in rows])


def load_suites():
    """For each suite, the entries by name, and whether an entry takes a dtype."""
    import torch
    from torch.testing._internal.common_modules import module_db
    from torch.testing._internal.common_optimizers import optim_db

    from .cases import load_entries

    def forward(op, dtype):
        return op.supports_dtype(dtype, "cpu")

    def backward(op, dtype):
        return op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")

    def is_real(_, dtype):
        return not dtype.is_complex

    operators = load_entries()
    return {
        "operators": (operators, forward),
        "gradients": (operators, backward),
        "compiled": (operators, lambda op, dtype: dtype.itemsize > 2 and forward(op, dtype)),
        "errors": (operators, lambda op, dtype: dtype == torch.float32 and op.error_inputs_func),
        "modules": ({module.name: module for module in module_db}, is_real),
        "optimizers": ({optimizer.name: optimizer for optimizer in optim_db}, is_real),
    }


def main():
    options = parse_arguments()
    # The reference is the CPU, and CUDA would not survive a fork.
    os.environ |= {
        "CUDA_VISIBLE_DEVICES": "",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "PUMICE_STRICT": "",
    }
    warnings.simplefilter("ignore")
    import torch

    # Autograd asks for this in the first backward pass. In a forked worker that has loaded NVIDIA's
    # Vulkan driver, starting CUDA only then would crash.
    getattr(torch._C, "_cuda_getDeviceCount", int)()
    torch.set_num_threads(1)
    suites = load_suites()
    jobs = []
    for suite in options.suites:
        entries, takes = suites[suite]
        own = [
            f"{suite}/{dtype}/{name}"
            for name, entry in entries.items()
            for dtype in options.dtypes
            if takes(entry, getattr(torch, dtype))
            and any(re.fullmatch(pattern, name) for pattern in options.names or [".*"])
        ]
        random.Random(0).shuffle(own)
        jobs += own[: options.slice]
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    done = {
        job
        for job, result in results.items()
        if not options.retry or result["status"] in STATES[:2]
    }

    def work(job, report):
        # Only the workers have the device, since it does not survive a fork.
        from . import device_modules, device_operators
        from .device_trial import verdict

        suite, dtype, name = job.split("/")
        checks = getattr(device_operators, suite, None) or getattr(device_modules, suite)
        torch.manual_seed(0)
        return verdict(
            checks(suites[suite][0][name], getattr(torch, dtype), options.sample), report
        )

    gc.freeze()
    start = time.monotonic()
    try:
        for job, result in run_jobs(work, [j for j in jobs if j not in done], options.jobs, 120):
            results[job] = result
            if time.monotonic() - start > options.deadline:
                break
    finally:
        options.results.write_text(json.dumps(results, indent=1))
    print(summary(results, options.verbose))
    return any(result["status"] in STATES[3:] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
