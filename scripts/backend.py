"""The build backend for pip: scikit-build-core's, on Linux with tools from conda-forge.

It needs a C++ compiler and nothing else, not even Python's headers. With
`--config-settings libraries=system` it fetches nothing, and CMake must find the libraries.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, Any] | None


def _split(config_settings: Settings) -> tuple[bool, dict[str, Any]]:
    """Whether to fetch the tools, and the settings that are scikit-build-core's."""
    rest = dict(config_settings or {})
    source = rest.pop("libraries", "conda-forge")
    if source not in ("conda-forge", "system"):
        sys.exit(f"libraries is {source!r}, but must be 'conda-forge' or 'system'")
    if source == "system":
        rest["cmake.define.PUMICE_SYSTEM_LIBRARIES"] = "ON"
    return source == "conda-forge" and sys.platform == "linux", rest


def _packages() -> list[str]:
    """Those for building, with a Python of this one's version for its headers."""
    from .environment import CONDA_PACKAGES

    listed = CONDA_PACKAGES.read_text().partition("# Run and test")[0].splitlines()
    python = "python {}.{}.*".format(*sys.version_info)
    return [python if line.startswith("python ") else line for line in listed]


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    fetch, rest = _split(config_settings)
    return ["py-rattler"] if fetch else build.get_requires_for_build_wheel(rest)


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings = None
) -> str:
    # There may be no CMake yet.
    settings = _split(config_settings)[1] | {"wheel.cmake": "false", "wheel.platlib": "true"}
    return build.prepare_metadata_for_build_wheel(metadata_directory, settings)


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    fetch, rest = _split(config_settings)
    if not fetch:
        return build.build_wheel(wheel_directory, rest, metadata_directory)
    # These work only on Linux.
    from .conda_install import install
    from .environment import ROOT
    from .wheel import build_self_contained

    # The folders lie as those of ./dev do, so a ccache serves both.
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".dev-") as scratch:
        prefix = Path(scratch, "env")
        install(_packages(), prefix)
        # pip's isolation would hide the environment's own packages from its Python.
        variables = {key: value for key, value in os.environ.items() if key[:6] != "PYTHON"}
        variables.setdefault("CCACHE_DIR", str(Path(scratch, "ccache")))
        return build_self_contained(
            prefix, Path(scratch, "wheel"), Path(wheel_directory), variables, rest
        ).name
