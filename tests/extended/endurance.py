"""Threads call their own programs on one device with changing shapes. Every result is checked."""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

import pumice
from bench import timing

BATCH, LENGTH, WIDTH, HEADS = 4, 200, 64, 2
ROUNDS = 10


class Block(nn.Module):
    """It is causal, so the result for a corner of the input is that corner of the whole result."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.inward, self.outward = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.inward(self.norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.outward(mixed.transpose(1, 2).flatten(2)).relu()


class Caller:
    def __init__(self, seed):
        torch.manual_seed(seed)
        model, x = Block(), torch.randn(BATCH, LENGTH, WIDTH)
        sizes = {0: torch.export.Dim("b", max=BATCH), 1: torch.export.Dim("n", max=LENGTH)}
        precision, self.tolerance = [("native", 1e-5), ("fp16", 2e-3)][seed % 2]
        self.program = pumice.compile(model, (x,), dynamic_shapes=(sizes,), precision=precision)
        self.x, self.expected = x.numpy(), model(x).detach().numpy()
        self.tolerance *= np.abs(self.expected).max()
        self.chance = random.Random(seed)

    def call(self, times):
        for _ in range(times):
            corner = np.s_[: self.chance.randint(1, BATCH), : self.chance.randint(1, LENGTH)]
            if self.chance.random() < 0.5:
                result = self.program(self.x[corner])
            else:
                result = self.program(pumice.asarray(self.x[corner])).numpy()
            assert np.abs(result - self.expected[corner]).max() <= self.tolerance


def resident_mebibytes():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--calls", type=int, default=100_000, help="of all threads together")
    arguments = parser.parse_args()
    callers = [Caller(seed) for seed in range(arguments.threads)]
    each = arguments.calls // ROUNDS // len(callers)
    start = time.monotonic()
    with ThreadPoolExecutor(len(callers)) as pool:
        for done in range(1, ROUNDS + 1):
            list(pool.map(lambda caller: caller.call(each), callers))
            on_gpu = timing.used_bytes()
            print(
                f"{done * each * len(callers):7} calls are right after"
                f" {time.monotonic() - start:.0f} s; the process holds {resident_mebibytes()} MiB",
                f"and the GPU {on_gpu >> 20} MiB" if on_gpu else "",
                flush=True,
            )


if __name__ == "__main__":
    main()
