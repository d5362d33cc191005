"""The host time of a call at a length that a BERT-base program has not seen before.

python -m bench.new_lengths
"""

import statistics
import time

import numpy as np
import torch
import transformers

import pumice


def queueing_time(program: pumice.Program, length: int) -> float:
    """Milliseconds until the call is queued. The GPU is idle before, and is not waited for."""
    tokens = pumice.asarray(np.ones((1, length), np.int64))
    pumice.synchronize()
    start = time.perf_counter()
    program(tokens)
    return (time.perf_counter() - start) * 1000


def main() -> None:
    model = transformers.BertModel(transformers.BertConfig()).eval()
    shapes = ({1: torch.export.Dim("length", min=2, max=512)},)
    example = torch.ones(1, 16, dtype=torch.int64)
    program = pumice.compile(model, (example,), dynamic_shapes=shapes, precision="fp16")
    classes = [2**power for power in range(9, 0, -1)]
    for length in classes:
        queueing_time(program, length)
    compiled = program.stats.shaders_compiled
    times = [queueing_time(program, length) for length in range(2, 513) if length not in classes]
    print(
        f"{len(times)} new lengths on {program.device.name}:"
        f" median {statistics.median(times):.2f} ms, at most {max(times):.2f} ms;"
        f" {program.stats.shaders_compiled - compiled} shaders compiled;"
        f" {program.stats.dispatches} dispatches at 511 tokens"
    )


if __name__ == "__main__":
    main()
