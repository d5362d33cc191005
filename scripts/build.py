"""Builds with CMake and puts the package together under .dev/site."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from .environment import BUILD, PACKAGE, PREFIX, ROOT, variables

_DEVELOPING = ("-DPUMICE_PYTHON=ON", "-DPUMICE_TESTS=ON")


def cmake_options(prefix: Path = PREFIX) -> list[str]:
    return [
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DPython_EXECUTABLE={prefix / 'bin' / 'python'}",
        "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
        "-DCMAKE_C_COMPILER_LAUNCHER=ccache",
        # Every build has the same libraries then, with their licences.
        "-DFETCHCONTENT_TRY_FIND_PACKAGE_MODE=NEVER",
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG",
    ]


def _quietly(*command: str | Path) -> None:
    """Shows the output only if the command fails, so that `./dev run` adds none of its own."""
    done = subprocess.run(command, env=variables(), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stdout + done.stderr)


def make(folder: Path, *targets: str) -> None:
    _quietly("ninja", "-C", folder, "-j", str(os.cpu_count() or 1), "-k", "0", *targets)


def configure_apart(folder: Path, options: list[str]) -> None:
    """With other options than the usual ones, such as sanitizers."""
    print(f"dev: building in {folder}; the first time takes a few minutes", file=sys.stderr)
    _quietly("cmake", "-S", ROOT, "-B", folder, *cmake_options(), *options)


def build_apart(folder: Path, options: list[str], *targets: str) -> None:
    configure_apart(folder, options)
    make(folder, *targets)


def _write_metadata() -> None:
    """torch.compile finds its back ends by the entry points of installed packages."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    folder = PACKAGE.parent / "pumice-0.dist-info"
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: pumice\nVersion: 0\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines) + "\n")


def build(*targets: str) -> None:
    if not (BUILD / "build.ninja").exists():
        print("dev: building; the first time takes a few minutes", file=sys.stderr)
        _quietly("cmake", "-S", ROOT, "-B", BUILD, *cmake_options(), *_DEVELOPING)
    make(BUILD, "pumice_cli", "pumice_static", "_core", *targets)
    _quietly("cmake", "--install", BUILD, "--prefix", PACKAGE)
    _write_metadata()
    # Links, so that a change to a Python file needs no build.
    for link in PACKAGE.iterdir():
        if link.is_symlink() and not link.exists():
            link.unlink()
    for source in (ROOT / "python" / "pumice").iterdir():
        if source.name != "__pycache__" and not (PACKAGE / source.name).is_symlink():
            (PACKAGE / source.name).symlink_to(source)
