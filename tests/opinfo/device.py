"""Runs OpInfo's float32 entries on the device "vulkan", forward and backward, beside the CPU.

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


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo.device", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="REGEX", help="entries whose whole name matches one of these")
    add("--jobs", type=int, default=1, help="worker processes")
    add("--sample", type=int, metavar="N", help="at most N samples of each entry, chosen by seed")
    add("--slice", type=int, metavar="N", help="only N entries, chosen by seed")
    add("--results", type=Path, default=Path("opinfo-device.json"), help="default: %(default)s")
    add("--retry", action="store_true", help="run saved entries that were not strict again")
    add("--deadline", type=float, default=float("inf"), metavar="SECONDS", help="stop after this")
    add("--verbose", action="store_true", help="list the entries that are not strict")
    return parser.parse_args()


def summary(results, verbose):
    forward = collections.Counter(result["status"] for result in results.values())
    backward = collections.Counter(
        result["gradient"]
        for result in results.values()
        if result["status"] == "strict" and "gradient" in result
    )
    lines = [
        f"{len(results)} entries: {dict(forward)}",
        f"gradients of the strict: {dict(backward)}",
    ]
    for name, result in sorted(results.items()):
        states = (result["status"], result.get("gradient", "strict"))
        if {"wrong", "crash"} & set(states) or (verbose and set(states) != {"strict"}):
            lines.append(
                f"{name}: {'/'.join(states)}: {result.get('why') or result.get('failures')}"
            )
    return "\n".join(lines)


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

    from .cases import load_entries

    # Autograd asks for this in the first backward pass. In a forked worker that has loaded NVIDIA's
    # Vulkan driver, starting CUDA only then would crash.
    getattr(torch._C, "_cuda_getDeviceCount", int)()
    torch.set_num_threads(1)
    entries = load_entries()
    names = [
        name
        for name, op in entries.items()
        if op.supports_dtype(torch.float32, "cpu")
        and any(re.fullmatch(pattern, name) for pattern in options.names or [".*"])
    ]
    random.Random(0).shuffle(names)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    done = {
        name
        for name, result in results.items()
        if not options.retry or {result["status"], result.get("gradient", "strict")} == {"strict"}
    }
    jobs = [name for name in names[: options.slice] if name not in done]

    def work(name, report):
        # NVIDIA's driver does not survive a fork, so only the workers have the device.
        from .device_trial import run_entry

        return run_entry(entries[name], options.sample, report)

    gc.freeze()
    start = time.monotonic()
    for name, result in run_jobs(work, jobs, options.jobs, patience=120):
        results[name] = result
        options.results.write_text(json.dumps(results, indent=1))
        if time.monotonic() - start > options.deadline:
            break
    print(summary(results, options.verbose))
    return any({"wrong", "crash"} & {r["status"], r.get("gradient")} for r in results.values())


if __name__ == "__main__":
    sys.exit(main())
