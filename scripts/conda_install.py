"""Installs packages from conda-forge: conda_install.py PREFIX PLATFORM PACKAGE...

An empty platform is this machine's.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(specs: list[str], prefix: Path, platform: str) -> None:
    target = rattler.Platform(platform) if platform else rattler.Platform.current()
    system = [] if platform else rattler.VirtualPackage.detect()
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=[target, "noarch"], virtual_packages=system
    )
    await rattler.install(records, prefix, platform=target, show_progress=sys.stderr.isatty())


def install(listing: list[str], prefix: Path, platform: str = "") -> None:
    lines = (line.partition("#")[0].strip() for line in listing)
    asyncio.run(_install([line for line in lines if line], prefix, platform))


if __name__ == "__main__":
    install(sys.argv[3:], Path(sys.argv[1]), sys.argv[2])
    # A thread of rattler's may still be releasing Python objects, and crashes if the interpreter
    # shuts down under it (PyO3/pyo3-async-runtimes#40).
    os._exit(0)
