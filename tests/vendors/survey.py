"""What a chip's compiler makes of models."""

import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from . import machine_code, mesa
from .models import MODELS

_STEP = re.compile(
    r"^ *\d+ [ |] (.*?) +(\d+) registers, (\d+) spills(?:, +(\d+) waves)?", re.MULTILINE
)


@dataclass(frozen=True)
class Kernel:
    label: str
    registers: int
    spills: int
    waves: int  # 0 if the driver does not tell


@dataclass
class Survey:
    kernels: dict = field(default_factory=dict)  # those in use, with a model that has each
    tiles: set = field(default_factory=set)  # as lines for run_tiles.cpp
    seconds: list = field(default_factory=list)  # to compile each shader
    refusals: int = 0

    def faults(self):
        for kernel, model in self.kernels.items():
            tiled = kernel.label.startswith(("matmul", "attention"))
            if kernel.spills or (tiled and 0 < kernel.waves < 4):
                yield f"{model}: {kernel}"


def _kernels(log):
    return [Kernel(label, *(int(n or 0) for n in rest)) for label, *rest in _STEP.findall(log)]


def survey(chip, names):
    """With empty caches."""
    models = [json.dumps([name, str(MODELS[name].path()), MODELS[name].options]) for name in names]
    with tempfile.TemporaryDirectory() as cache:
        command = ["python", Path(__file__).with_name("load.py"), *models]
        log = mesa.run(chip, command, PUMICE_CACHE_DIR=cache, PUMICE_DEBUG="3")
    found = Survey(
        tiles=set(re.findall(r"^tile .*", log, re.MULTILINE)),
        seconds=[float(ms) / 1e3 for ms in re.findall(r"compiling (?!shaders)\S+: (\S+) ms", log)],
        refusals=len(set(re.findall(r"turned down: .*", log))),
    )
    for name, part in zip(names, re.split(r"^model .*", log, flags=re.MULTILINE)[1:], strict=True):
        if not _kernels(part):
            raise RuntimeError(f"{chip.title} told nothing of the kernels of {name}")
        found.kernels |= dict.fromkeys(_kernels(part), name)
    return found


def remembers_refusals(chip, name):
    """Whether a second process compiles only the matmul that the first has settled on."""
    command = ["pumice", "inspect", MODELS[name].path()]
    with tempfile.TemporaryDirectory() as cache:
        logs = [mesa.run(chip, command, PUMICE_CACHE_DIR=cache, PUMICE_DEBUG="2") for _ in range(2)]
    first, second = (log.count("compiling matmul") for log in logs)
    return first == 1 + logs[0].count("turned down: matmul") and second == 1


def main_kernel(chip, name):
    """That of a model of one operator, and its instructions for each multiply-add."""
    command = ["pumice", "inspect", MODELS[name].path()]
    with tempfile.TemporaryDirectory() as cache:
        # The second time, only what is in use is compiled.
        mesa.run(chip, command, PUMICE_CACHE_DIR=cache)
        for saved in Path(cache).rglob("*.pipelines"):
            saved.unlink()
        dump = mesa.run(chip, command, PUMICE_CACHE_DIR=cache, **chip.driver.dumps)
    kernel = next(one for one in _kernels(dump) if one.label.startswith(("matmul", "attention")))
    return kernel, machine_code.of_main_kernel(dump)
