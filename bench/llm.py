"""Times language models of real shapes, with random weights, beside llama.cpp on the same files.

Each rate is the median of five runs, in tokens a second of wall time from Python. As in
llama-bench, prefill takes 512 tokens into an empty cache, and decode makes 128 after a context.
"""

import argparse
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pumice.llm import LanguageModel

# The context, the prompt and the generated tokens.
RUNS = {"prefill": (0, 512, 0), "decode": (0, 0, 128), "decode at 16,384": (16384, 0, 128)}
MAX_LENGTH = 16640
CHECKPOINT = "safetensors"


@dataclass(frozen=True)
class Contest:
    shape: str
    type: str  # of the GGUF file
    weights: str | None = None  # with these, Pumice reads a bfloat16 checkpoint instead
    matrices: bool = True
    long: bool = True

    def runs(self) -> dict[str, tuple[int, int, int]]:
        return {name: sizes for name, sizes in RUNS.items() if self.long or sizes[0] == 0}

    def own_type(self) -> str:
        return CHECKPOINT if self.weights else self.type


CONTESTS = {
    "q4_0": Contest("llama-3-8b", "Q4_0"),
    "q4_k": Contest("llama-3-8b", "Q4_K"),
    "q4_k_m": Contest("llama-3-8b", "Q4_K_M", long=False),
    "int4": Contest("llama-3-8b", "Q4_0", weights="int4"),
    "experts": Contest("qwen3-30b-a3b", "Q4_K", long=False),
    "hybrid": Contest("qwen3.5-4b", "Q4_K", long=False),
    "portable": Contest("llama-3-8b", "Q4_K", matrices=False, long=False),
}


def _median(run: Callable[[], float]) -> float:
    run()
    return statistics.median(run() for _ in range(5))


def rate(lm: LanguageModel, context: int, prompt: int, generated: int, **sampling: Any) -> float:
    ids = list(range(1, max(context + prompt, 1) + 1))

    def prefill() -> float:
        lm.reset()
        start = time.perf_counter()
        list(lm.generate(ids, 1))
        return prompt / (time.perf_counter() - start)

    def decode() -> float:
        # Of the context, only the last token is computed again.
        start = time.perf_counter()
        made = sum(1 for _ in lm.generate(ids, generated, stop_ids=(), **sampling))
        return made / (time.perf_counter() - start)

    return _median(decode if generated else prefill)


def show_profile(lm: LanguageModel, position: int, tokens: int) -> None:
    print(f"  GPU time for {tokens} tokens at {position}", file=sys.stderr)
    times = sorted(lm._core.profile(position, tokens, 1), key=lambda one: one.kernel)
    for kernel, group in itertools.groupby(times, lambda one: one.kernel):
        each = [one.microseconds for one in group]
        print(f"    {len(each):3} x {statistics.mean(each):7.1f} us  {kernel}", file=sys.stderr)


class _HostMemory(threading.Thread):
    """The most that the process has held beside mapped files."""

    most = 0

    def run(self) -> None:
        while True:
            sizes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", Path("/proc/self/status").read_text())
            self.most = max(self.most, 1024 * sum(map(int, sizes)))
            time.sleep(0.2)


def measure(contest: Contest, path: str, started: float, timed: bool, profile: bool) -> Any:
    """Runs in a process of its own, which was started at that time."""
    memory = _HostMemory(daemon=True)
    memory.start()
    lm = LanguageModel.from_pretrained(path, MAX_LENGTH, weights=contest.weights)
    list(lm.generate(range(1, 17), 1))
    found = {"seconds": time.time() - started, "host_bytes": memory.most}
    if timed:
        found |= {name: rate(lm, *sizes) for name, sizes in contest.runs().items()}
        found["dispatches"] = lm.stats.dispatches
    for context, prompt, _ in contest.runs().values() if timed and profile else ():
        show_profile(lm, context if prompt else context + 64, prompt or 1)
    return found


def _write(shape: str, type: str, path: Path, layers: int | None) -> None:
    from . import gguf_files

    if type == CHECKPOINT:
        gguf_files.write_checkpoint(shape, path, layers)
    else:
        gguf_files.write(shape, type, path, layers)


def write_files(contests: list[Contest], folder: Path, layers: int | None) -> dict[Any, Path]:
    wanted = {(one.shape, type) for one in contests for type in (one.type, one.own_type())}
    paths = {
        (shape, type): folder / (shape if type == CHECKPOINT else f"{shape}-{type}.gguf")
        for shape, type in wanted
    }
    with ProcessPoolExecutor() as pool:
        for job in [pool.submit(_write, *key, path, layers) for key, path in paths.items()]:
            job.result()
    return paths


def _start(name: str, path: Path, caches: Path, *flags: str) -> Any:
    environment = os.environ | {"PUMICE_CACHE_DIR": str(caches), "XDG_CACHE_HOME": str(caches)}
    if not CONTESTS[name].matrices:
        environment["PUMICE_CAPS"] = "no-matrix"
    command = [sys.executable, "-m", "bench.llm", "--one", name, str(path), str(time.time())]
    return json.loads(subprocess.check_output([*command, *flags], env=environment))


def compare(name: str, paths: dict[Any, Path], caches: Path, arguments: Any) -> None:
    from . import llama_cpp, timing

    contest = CONTESTS[name]
    path = paths[contest.shape, contest.own_type()]
    print(f"{name}: {contest}")
    caches.mkdir()
    cold = _start(name, path, caches)
    ours = _start(name, path, caches, "--timed", *(["--profile"] if arguments.profile else []))
    print(
        f"  first token after {cold['seconds']:.1f} s, and {ours['seconds']:.1f} s the next time; "
        f"{max(cold['host_bytes'], ours['host_bytes']) / 1e9:.2f} GB of host memory; "
        f"{ours['dispatches']} dispatches a token; {timing.sm_clock_mhz()} MHz"
    )
    theirs, file = {}, paths[contest.shape, contest.type]
    if arguments.llama_bench:
        theirs = llama_cpp.rates(arguments.llama_bench, file, contest.runs(), contest.matrices)
    for run in contest.runs():
        beside = f"  llama.cpp {theirs[run]:8.0f}  {ours[run] / theirs[run]:.2f}x" if theirs else ""
        print(f"  {run:17} {ours[run]:8.0f}{beside}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.llm", description=__doc__)
    parser.add_argument("--contests", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="llama.cpp's, built for Vulkan")
    parser.add_argument("--layers", type=int, help="instead of all")
    parser.add_argument("--profile", action="store_true", help="also time each kind of dispatch")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--timed", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        name, path, started = arguments.one
        found = measure(CONTESTS[name], path, float(started), arguments.timed, arguments.profile)
        print(json.dumps(found))
        return
    with tempfile.TemporaryDirectory() as folder:
        contests = [CONTESTS[name] for name in arguments.contests]
        paths = write_files(contests, Path(folder), arguments.layers)
        from . import timing

        timing.hold_full_clock()
        for name in arguments.contests:
            compare(name, paths, Path(folder, name), arguments)


if __name__ == "__main__":
    main()
