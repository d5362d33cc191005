"""Builds a wheel, which for Linux is tagged with the oldest C library that it runs on."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .build import cmake_options
from .environment import CCACHE_SETTINGS, ROOT

_BUILD = (
    "import json, sys; from scikit_build_core.build import build_wheel; "
    "build_wheel(sys.argv[1], json.loads(sys.argv[2]))"
)


def build_self_contained(
    prefix: Path, folder: Path, output: Path, variables: dict[str, str], settings: dict[str, Any]
) -> Path:
    """Builds in `folder`, with the tools of the conda environment at `prefix`."""
    extra = settings.get("cmake.args", [])
    arguments = cmake_options(prefix) + (extra.split(";") if isinstance(extra, str) else extra)
    settings = {"build-dir": str(folder), **settings, "cmake.args": arguments}
    variables = {
        "CXX": "c++",  # CMake's choice; scikit-build-core's is Python's
        "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count() or 1),
        **CCACHE_SETTINGS,
        **variables,
        "PATH": f"{prefix / 'bin'}{os.pathsep}{variables.get('PATH', os.defpath)}",
    }

    def python(*command: str | Path) -> None:
        subprocess.run([prefix / "bin" / "python", *command], cwd=ROOT, env=variables, check=True)

    with tempfile.TemporaryDirectory() as raw, tempfile.TemporaryDirectory() as repaired:
        python("-c", _BUILD, raw, json.dumps(settings))
        (wheel,) = Path(raw).glob("*.whl")
        if "-linux_" in wheel.name:
            python("-m", "auditwheel", "repair", "-w", repaired, wheel)
            (wheel,) = Path(repaired).iterdir()
        output.mkdir(exist_ok=True)
        return Path(shutil.move(wheel, output / wheel.name))
