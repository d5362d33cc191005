"""Builds on x86-64 Linux for other platforms."""

import json
from dataclasses import dataclass
from pathlib import Path

from . import debian, environment
from .build import configure_apart, make
from .environment import PREFIX, ROOT, WORK
from .wheel import build_self_contained

_MINGW = WORK / "mingw"
WINDOWS_PYTHON = WORK / "windows-python"


@dataclass(frozen=True)
class Target:
    name: str
    options: list[str]
    """For CMake."""
    settings: dict[str, str]
    """For scikit-build-core."""

    @property
    def folder(self) -> Path:
        return WORK / self.name

    def wheel(self) -> Path:
        settings = {
            "cmake.args": [*self.options, "-DPUMICE_TESTS=ON"],
            "build.targets": ["pumice_cli", "_core"],
            **self.settings,
        }
        variables = environment.variables()
        return build_self_contained(PREFIX, self.folder, ROOT / "dist", variables, settings)

    def tests(self) -> Path:
        """Builds the wheel, which it returns, and the C++ tests."""
        wheel = self.wheel()
        make(self.folder, "pumice_tests")
        return wheel


def _toolchain(name: str) -> str:
    return f"-DCMAKE_TOOLCHAIN_FILE={ROOT / 'cmake' / 'toolchains' / name}.cmake"


def _install_mingw() -> None:
    """This GCC uses the same C library as Windows' Python does, which Debian's does not."""
    environment.install_conda(["gxx_impl_win-64 14.*"], _MINGW)


def clang_flags_for_windows() -> list[str]:
    _install_mingw()
    triple = "x86_64-w64-mingw32"
    library = next((_MINGW / "lib" / "gcc" / triple).glob("*/include/c++"))
    return [
        f"--target={triple}",
        f"--sysroot={_MINGW / triple / 'sysroot' / 'usr'}",
        f"-isystem{library}",
        f"-isystem{library / triple}",
        "-DNOMINMAX",
        "-DWIN32_LEAN_AND_MEAN",
    ]


def _mingw_options() -> list[str]:
    _install_mingw()
    return [_toolchain("windows"), f"-DCMAKE_PROGRAM_PATH={_MINGW / 'bin'}"]


def _mingw_licences() -> str:
    """Of what the compiler links in."""
    record = next((_MINGW / "conda-meta").glob("mingw-w64-ucrt-x86_64-headers-*.json"))
    unpacked = Path(json.loads(record.read_text())["extracted_package_dir"])
    gcc = _MINGW / "share" / "licenses" / "gcc" / "RUNTIME.LIBRARY.EXCEPTION"
    return f"gcc_runtime;{gcc};mingw_w64;{next(unpacked.rglob('COPYING.MinGW-w64.txt'))}"


def windows() -> Target:
    options = _mingw_options()
    environment.install_conda(["python 3.12.*"], WINDOWS_PYTHON, "win-64")
    options += [
        f"-DPUMICE_RUNTIME_LICENCES={_mingw_licences()}",
        f"-DPython_INCLUDE_DIR={WINDOWS_PYTHON / 'include'}",
        f"-DPython_LIBRARY={WINDOWS_PYTHON / 'libs' / 'python312.lib'}",
        f"-DPython_SABI_LIBRARY={WINDOWS_PYTHON / 'libs' / 'python3.lib'}",
        "-DSKBUILD_SOSABI=",
    ]
    return Target("windows", options, {"wheel.tags": "cp312-abi3-win_amd64"})


def aarch64() -> Target:
    """Python's stable interface is the same on both processors, so this machine's headers serve."""
    debian.install({"aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu"})
    return Target("aarch64", [_toolchain("aarch64")], {"wheel.tags": "cp312-abi3-linux_aarch64"})


TARGETS = {target.__name__: target for target in (windows, aarch64)}


def compile_for_windows() -> None:
    """Pumice's own files, without the time that optimizing and its libraries take.

    Each folder is one unit, so that this also finds the names that two of its files define.
    """
    unoptimized = [f"-DCMAKE_{language}_FLAGS_RELEASE=-O0 -DNDEBUG" for language in ("C", "CXX")]
    options = [*_mingw_options(), *unoptimized, "-DPUMICE_FILES_PER_UNIT=1000"]
    folder = WORK / "windows-quick"
    configure_apart(folder, options)
    commands = json.loads((folder / "compile_commands.json").read_text())
    own = [entry["file"] for entry in commands if "/_deps/" not in entry["file"]]
    make(folder, *(f"{file}^" for file in own))  # Ninja's name for what is made from a file.
