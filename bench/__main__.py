"""Times Pumice beside the peers that are present, and sets the figures beside their targets.

On a GPU everything runs unless `--parts` or `--models` say otherwise. On a software driver only the
four small convolutional models do.
"""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

import pumice

from . import contest, kernels, startup, targets, timing
from .models import CONVOLUTIONAL, MODELS
from .peers import PEERS

_PARTS = ("models", "tuned", "no-matrix", "matmul", "khr-matrix", "streaming", "startup")


def _versions() -> dict[str, str]:
    versions = {"pumice": pumice.__version__, "torch": torch.__version__}
    return versions | {d.name: d.version for d in importlib.metadata.distributions(name="ncnn")}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS)
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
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

    for name in models if {"models", "tuned"} & set(parts) else []:
        results = contest.run(name, arguments.peers, seconds, "tuned" in parts)
        keep(models=report["models"] | {name: results})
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
    if not os.environ.get("PUMICE_CAPS"):
        print(targets.table(report))
    _draw(report, arguments.output / "bench.png")
    return int(any("pumice" in entry["left_out"] for entry in report["models"].values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (pumice.Error, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
