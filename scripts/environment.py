"""The conda-forge environment under .dev/, and the variables that lead to it."""

import contextlib
import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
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
CCACHE_SETTINGS = {"CCACHE_BASEDIR": str(ROOT), "CCACHE_SLOPPINESS": "pch_defines,time_macros"}


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Lets one ./dev at a time set up and build."""
    WORK.mkdir(exist_ok=True)
    with (WORK / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _pip_install(pip: list[str | Path], *arguments: str | Path) -> None:
    quiet = {"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    command = [*pip, "install", "--quiet", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | quiet)


def _find_pip(scratch: Path) -> list[str | Path]:
    """A command that runs pip. Debian's Python comes with neither pip nor ensurepip."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if importlib.util.find_spec("ensurepip"):
        subprocess.run([sys.executable, "-m", "venv", scratch], check=True)
        return [scratch / "bin" / "python", "-m", "pip"]
    # Unpacking the package needs no root, and pip runs straight from its wheel.
    download = ["apt-get", "download", "python3-pip-whl"]
    if not shutil.which("apt-get") or subprocess.call(download, cwd=scratch, stdout=sys.stderr):
        sys.exit("dev: pip is needed (on Debian: apt update && apt install python3-pip)")
    subprocess.run(["dpkg", "--extract", next(scratch.glob("*.deb")), scratch], check=True)
    return [sys.executable, next(scratch.rglob("pip-*.whl")) / "pip"]


def install_conda(packages: list[str], prefix: Path, platform: str = "") -> None:
    """Unless it has them already. py-rattler is a conda client that pip can install."""
    wanted = "\n".join([*packages, str(prefix.resolve())])
    stamp = prefix / "conda.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"dev: installing packages from conda-forge into {prefix}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        boot = Path(scratch, "boot")
        _pip_install(_find_pip(Path(scratch)), "--target", boot, "py-rattler")
        script = ROOT / "scripts" / "conda_install.py"
        command: list[str | Path] = [sys.executable, script, prefix, platform, *packages]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(boot)})
    stamp.write_text(wanted)


def set_up() -> None:
    wanted = CONDA_PACKAGES.read_text() + PIP_PACKAGES.read_text() + str(PREFIX.resolve())
    stamp = PREFIX / "installed.txt"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("dev: setting up; the first time there is 0.7 GB to download", file=sys.stderr)
    install_conda(CONDA_PACKAGES.read_text().splitlines(), PREFIX)
    _pip_install([PYTHON, "-m", "pip"], "--no-deps", "-r", PIP_PACKAGES)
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
    # Where bytecode may not be written, each process would compile most of torch again.
    if result.pop("PYTHONDONTWRITEBYTECODE", ""):
        result.setdefault("PYTHONPYCACHEPREFIX", str(WORK / "bytecode"))
    return CCACHE_SETTINGS | result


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
