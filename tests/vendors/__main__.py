"""Compiles models with Mesa for AMD, Intel and Adreno, and runs their tiles on lavapipe.

It fails if a pipeline in use spills, if a matmul or attention gets under 4 waves on a SIMD, or
if a tile gives a wrong result. The tables are those of docs/devices.md.
"""

import argparse
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from scripts.environment import BUILD

from . import mesa
from .models import MODELS
from .survey import main_kernel, remembers_refusals, survey

_MAIN_KERNELS = {
    "matmul": "Matmul, fp16",
    "matmul_fp32": "Matmul, fp32",
    "attention64": "Attention, head 64",
    "attention128": "Attention, head 128",
    "attention256": "Attention, head 256",
}
_QUICK = ["matmul", "matmul_int8", "attention128", "decode128"]
_SUBGROUPS = (4, 8, 16)


def _run_tiles(subgroup, tiles):
    variables = {"LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup), "GALLIVM_PERF": "nopt"}
    # Mesa's cache does not tell the widths apart.
    variables |= {"MESA_SHADER_CACHE_DISABLE": "1", "PUMICE_DEVICE": "llvmpipe"}
    done = subprocess.run(
        [BUILD / "pumice_run_tiles"],
        input="".join(f"{tile}\n" for tile in tiles),
        env=os.environ | variables,
        text=True,
        check=False,
    )
    return done.returncode == 0


def _share_out(tiles, quick):
    """A tile runs at each size of subgroup, or if `quick` or if it has no use for them at one."""
    ordered = sorted(tiles)
    random.Random(0).shuffle(ordered)
    shares = {size: [] for size in _SUBGROUPS}
    kinds_of_matrices = set()
    for turn, tile in enumerate(ordered):
        is_portable_matmul = re.match(r"tile matmul \d \d+ \d 1 ", tile)
        has_matrices = re.match(r"tile (matmul \d \d+ \d 2|attention \d 1) ", tile)
        sizes = [_SUBGROUPS[turn % 3]] if quick or is_portable_matmul else _SUBGROUPS
        if has_matrices:
            # Lavapipe has them only with subgroups of 8, and takes seconds to compile each.
            sizes = [] if quick and has_matrices[0] in kinds_of_matrices else [8]
            kinds_of_matrices.add(has_matrices[0])
        for size in sizes:
            shares[size].append(tile)
    return shares


def _print_main_kernels(pool, chips):
    print("\n| Chip |", " | ".join(_MAIN_KERNELS.values()), "|")
    print("|---" * (len(_MAIN_KERNELS) + 1) + "|")
    for chip in chips:
        cells = []
        for kernel, ratio in pool.map(main_kernel, [chip] * len(_MAIN_KERNELS), _MAIN_KERNELS):
            name, tile, threads = re.search(r", (\w+) (\S+) t(\S+)", kernel.label).groups()
            mark = "" if name in ("portable", "quads") else "†"
            cells.append(f"{tile}{mark}, {threads}; {kernel.registers}; {ratio:.3f}")
        print(f"| {chip.title} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="./dev vendors", description=__doc__)
    parser.add_argument("--chips", nargs="+", choices=mesa.CHIPS, default=list(mesa.CHIPS))
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--quick", action="store_true", help="a few operators, as in ./dev test")
    parser.add_argument("--no-run", action="store_true", help="only compile")
    arguments = parser.parse_args()
    names = arguments.models or (_QUICK if arguments.quick else list(MODELS))
    chips = [mesa.CHIPS[name] for name in arguments.chips]
    whole = not arguments.quick and not arguments.models
    mesa.set_up()
    for name in [*names, *(_MAIN_KERNELS if whole else [])]:
        MODELS[name].path()

    faults, tiles = [], set()
    print("| Chip | Kernels | That spill | Turned down | Slowest to compile, s |")
    print("|---" * 5 + "|")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # Each compiles on all cores. Several at once would lengthen each other's times.
        for chip, found in zip(
            chips,
            (pool.map if arguments.quick else map)(lambda c: survey(c, names), chips),
            strict=True,
        ):
            spilling = sum(kernel.spills > 0 for kernel in found.kernels)
            cells = chip.title, len(found.kernels), spilling, found.refusals
            print("|", " | ".join(map(str, cells)), f"| {max(found.seconds):.2f} |", flush=True)
            faults += [f"{chip.title}, {fault}" for fault in found.faults()]
            tiles |= found.tiles
        if not remembers_refusals(mesa.CHIPS["a660"], "matmul"):
            faults.append("a tiling that was turned down is compiled again")
        if whole:
            _print_main_kernels(pool, chips)
        shares = {} if arguments.no_run else _share_out(tiles, arguments.quick)
        if not all(list(pool.map(_run_tiles, shares, shares.values()))):
            faults.append("a tile is wrong on lavapipe")
    sys.exit("\n".join(faults) or 0)


main()
