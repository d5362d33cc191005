"""The conda-forge environment under .dev/, and the variables that lead to it."""

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / ".dev"
PREFIX = WORK / "env"
BUILD = WORK / "build"
SITE = WORK / "site"
PACKAGE = SITE / "pumice"
PYTHON = PREFIX / "bin" / "python"
CONDA_PACKAGES = ROOT / "scripts" / "conda-packages.txt"
PIP_PACKAGES = ROOT / "scripts" / "pip-packages.txt"


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Lets one ./dev at a time set up and build."""
    WORK.mkdir(exist_ok=True)
    with (WORK / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _pip_install(python: Path | str, *arguments: str | Path) -> None:
    command = [python, "-m", "pip", "install", "--quiet", "--root-user-action=ignore", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)


def set_up() -> None:
    wanted = CONDA_PACKAGES.read_text() + PIP_PACKAGES.read_text() + str(PREFIX.resolve())
    stamp = PREFIX / "installed.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("dev: installing dependencies into .dev/env (0.7 GB to download)", file=sys.stderr)
    # py-rattler is a conda client that pip can install.
    boot = WORK / "boot"
    if subprocess.run([sys.executable, "-m", "venv", boot], check=False).returncode != 0:
        sys.exit("dev: Python's venv module is needed (on Debian: apt install python3-venv)")
    _pip_install(boot / "bin" / "python", "py-rattler")
    installer = ROOT / "scripts" / "conda_install.py"
    subprocess.run([boot / "bin" / "python", installer, CONDA_PACKAGES, PREFIX], check=True)
    _pip_install(PYTHON, "--no-deps", "-r", PIP_PACKAGES)
    stamp.write_text(wanted)


def _prepend(variables: dict[str, str], name: str, *paths: Path) -> None:
    variables[name] = os.pathsep.join([*map(str, paths), *filter(None, [variables.get(name)])])


def variables() -> dict[str, str]:
    """The caller's variables, with the built package and the environment in front."""
    result = dict(os.environ)
    _prepend(result, "PATH", PACKAGE / "bin", PREFIX / "bin")
    _prepend(result, "PYTHONPATH", SITE)
    _prepend(result, "CMAKE_PREFIX_PATH", PACKAGE)
    _prepend(result, "LD_LIBRARY_PATH", WORK / "vulkan")
    _prepend(result, "VK_ADD_LAYER_PATH", PREFIX / "share" / "vulkan" / "explicit_layer.d")
    _prepend(result, "VK_ADD_DRIVER_FILES", lavapipe())
    result.setdefault("CCACHE_DIR", str(WORK / "ccache"))
    result.setdefault("CCACHE_BASEDIR", str(ROOT))
    result.setdefault("CCACHE_SLOPPINESS", "pch_defines,time_macros")
    return result


def lavapipe() -> Path:
    return next((PREFIX / "share" / "vulkan" / "icd.d").glob("lvp_icd*.json"))


def link_vulkan() -> None:
    """Exposes the loader and the layer, without the environment's other libraries."""
    folder = WORK / "vulkan"
    folder.mkdir(exist_ok=True)
    # The layer needs a newer C++ library than the system's, which must then be the one loaded.
    for name in ("libvulkan.so.1", "libVkLayer_khronos_validation.so", "libstdc++.so.6"):
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(Path("..") / "env" / "lib" / name)
