"""Times batches and the server on Llama-3-8B's shape, beside llama.cpp on the same file.

Each sequence has a prompt of its own, and each rate is the median of three runs, in tokens a second
of all sequences together.
"""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from pumice.llm import LanguageModel

from . import gguf_files, llama_cpp, timing

PROMPT, GENERATED = 128, 128
SAMPLED = {"temperature": 0.7, "top_k": 40, "top_p": 0.9}
_RANDOM = np.random.default_rng(0)

Prompts = list[list[int]]
Run = Callable[[Prompts], None]


def _seconds(run: Run, batch: int, before: Run | None = None) -> float:
    def once() -> float:
        prompts = _RANDOM.integers(100_000, size=(batch, PROMPT)).tolist()
        if before:
            before(prompts)
        start = time.perf_counter()
        run(prompts)
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(3))


def _generating(lm: LanguageModel, count: int, **sampling: Any) -> Run:
    def run(prompts: Prompts) -> None:
        streams = [lm.generate(ids, count, stop_ids=(), **sampling) for ids in prompts]
        while streams:
            lm.step(streams)
            streams = [one for one in streams if not one.ready or next(one, None) is not None]

    return run


def _requesting(url: str) -> Run:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(ids: list[int]) -> None:
        body = {"prompt": ids, "max_tokens": GENERATED, "temperature": 0, "ignore_eos": True}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/completions", json.dumps(body).encode(), headers)
        with opener.open(request) as response:
            chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
        if chunks[-1].get("usage", {}).get("completion_tokens") != GENERATED:
            raise RuntimeError(f"the reply ended with {chunks[-1]}")

    def run(prompts: Prompts) -> None:
        with ThreadPoolExecutor(len(prompts)) as clients:
            list(clients.map(ask, prompts))

    return run


@contextlib.contextmanager
def _server(path: Path, batch: int) -> Iterator[str]:
    command = [sys.executable, "-m", "pumice.llm.serve", str(path), "--port", "0"]
    command += ["--max-batch", str(batch)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            for line in process.stderr or ():
                said += line
                if found := re.search(r"^serving .* at (\S+)", line):
                    yield found[1]
                    return
            raise RuntimeError(f"the server did not start: {said}")
        finally:
            process.terminate()


def _in_process(path: Path, batch: int) -> dict[str, float]:
    lm = LanguageModel.from_pretrained(path, max_batch=batch)
    # With the prompts in the cache, only their last tokens are computed again.
    prefill = _generating(lm, 1)
    made = batch * GENERATED
    return {
        "decode": made / _seconds(_generating(lm, GENERATED), batch, prefill),
        "sampled": made / _seconds(_generating(lm, GENERATED, **SAMPLED), batch, prefill),
        "whole": (made + batch * PROMPT) / _seconds(_generating(lm, GENERATED), batch),
    }


def _alone(path: Path) -> float:
    lm = LanguageModel.from_pretrained(path)

    def run(prompts: Prompts) -> None:
        list(lm.generate(prompts[0], GENERATED, stop_ids=()))

    return GENERATED / _seconds(run, 1)


def compare(path: Path, batches: list[int], peer: str | None) -> None:
    alone = _alone(path)
    ours = {batch: _in_process(path, batch) for batch in batches}
    start = time.perf_counter()
    with _server(path, max(batches)) as url:
        print(f"the server started in {time.perf_counter() - start:.1f} s")
        one = GENERATED / _seconds(_requesting(url), 1)
        print(f"one client: {one:.1f}, generate: {alone:.1f}, {one / alone:.1%}")
        for batch in batches:
            ours[batch]["served"] = batch * (PROMPT + GENERATED) / _seconds(_requesting(url), batch)
    theirs = llama_cpp.batch_rates(peer, path, batches, PROMPT, GENERATED) if peer else {}
    for batch, rates in ours.items():
        print(f"{batch} sequences")
        for label, key, column in (
            ("decode", "decode", 0),
            ("decode with top-k and top-p", "sampled", 0),
            ("prompts and decode", "whole", 1),
            ("the same through HTTP", "served", 1),
        ):
            peers = theirs[batch][column] if theirs else 0
            beside = f"  llama.cpp {peers:6.0f}  {rates[key] / peers:.2f}x" if peers else ""
            print(f"  {label:28}{rates[key]:7.0f}{beside}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    add = parser.add_argument
    add("--llama-batched-bench", metavar="PROGRAM", help="llama.cpp's, built for Vulkan")
    add("--batches", type=int, nargs="+", default=[2, 4, 16, 64])
    add("--type", default="Q4_0", help="of the GGUF file")
    add("--layers", type=int, help="instead of all")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        gguf_files.write("llama-3-8b", arguments.type, path, arguments.layers, tokenizer=True)
        timing.hold_full_clock()
        compare(path, arguments.batches, arguments.llama_batched_bench)


if __name__ == "__main__":
    main()
