"""Times Pumice beside the peers that are present.

On a GPU all but tuning runs unless `--parts` or `--models` say otherwise. On a software driver only
the four small convolutional models do.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

import pumice

from . import fair_marks, hunt, kernels, scripts, startup, timing, turns
from .contest import Contest
from .models import CONVOLUTIONAL, MODELS
from .peers import PEERS
from .script_steps import SCRIPTS

_PARTS = (
    "models",
    "no-matrix",
    "matmul",
    "khr-matrix",
    "marks",
    "streaming",
    "startup",
    "hunt",
    "scripts",
)


def _versions() -> dict[str, str]:
    versions = {"pumice": pumice.__version__, "torch": torch.__version__}
    return versions | {d.name: d.version for d in importlib.metadata.distributions(name="ncnn")}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=(*_PARTS, "tuned"))
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--scripts", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--shapes", type=int, default=120, help="of the hunt, each in three dtypes")
    parser.add_argument(
        "--jobs", type=int, default=turns.default_jobs(), help="that are prepared side by side"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("dist"), help="a folder for bench.json and bench.png"
    )
    return parser.parse_args()


def _with_caps(caps: str, seconds: float, *arguments: str) -> Any:
    """The report of another process, since a device keeps the features that it was opened with."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "bench", "--seconds", str(seconds), "--output", folder]
        subprocess.run([*command, *arguments], env=os.environ | {"PUMICE_CAPS": caps}, check=True)
        return json.loads(Path(folder, "bench.json").read_text())


def _draw(report: dict[str, Any], path: Path) -> None:
    try:
        from .chart import draw
    except ImportError as error:
        print(f"There is no chart: {error}", file=sys.stderr)
    else:
        draw(report, path)


def main() -> int:
    arguments = _arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    timing.hold_full_clock()
    device = pumice.asarray(0).device
    print(f"{device.name}, {device.driver}, {device.kernel_path} kernels", flush=True)
    software, seconds = device.kind == "software", arguments.seconds
    parts = arguments.parts or (["models"] if software or arguments.models else _PARTS)
    models = arguments.models or (CONVOLUTIONAL if software else list(MODELS))
    report: dict[str, Any] = {
        "device": device.name,
        "driver": device.driver,
        "kernel_path": device.kernel_path,
        "versions": _versions(),
        "models": {},
    }

    def keep(**figures: Any) -> None:
        report.update(figures)
        (arguments.output / "bench.json").write_text(json.dumps(report, indent=2) + "\n")

    if {"models", "tuned"} & set(parts):
        tune = "tuned" in parts
        contests = [partial(Contest, name, arguments.peers, seconds, tune) for name in models]
        # The tuner needs the GPU to itself.
        results = turns.run(contests, 1 if tune else arguments.jobs)
        keep(models=dict(zip(models, results, strict=True)))
    if "no-matrix" in parts:
        others = ["--peers", "ncnn", "--models", *CONVOLUTIONAL]
        keep(no_matrix=_with_caps("no-matrix", seconds, *others)["models"])
    if "matmul" in parts:
        keep(matmul=kernels.matmul(seconds))
    if "khr-matrix" in parts:
        keep(khr_matmul=_with_caps("khr-matrix", seconds, "--parts", "matmul")["matmul"])
    if "streaming" in parts:
        keep(streaming=kernels.streaming(seconds))
    if "startup" in parts:
        keep(startup=startup.measure())
    if "marks" in parts and torch.cuda.is_available():
        keep(marks=fair_marks.run())
    if "hunt" in parts:
        keep(hunt=hunt.run(arguments.shapes, arguments.jobs))
    if "scripts" in parts:
        keep(scripts=scripts.run(arguments.scripts, seconds, arguments.jobs))
    _draw(report, arguments.output / "bench.png")
    failed = any("pumice" in entry["left_out"] for entry in report["models"].values())
    return int(failed or any(map(hunt.is_wrong, report.get("hunt", []))))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (pumice.Error, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
