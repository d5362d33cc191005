"""Installs the conda-forge packages that a file lists: conda_install.py LIST PREFIX."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(specs: list[str], prefix: Path) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


def install(listing: list[str], prefix: Path) -> None:
    lines = (line.partition("#")[0].strip() for line in listing)
    asyncio.run(_install([line for line in lines if line], prefix))


if __name__ == "__main__":
    install(Path(sys.argv[1]).read_text().splitlines(), Path(sys.argv[2]))
    # A thread of rattler's may still be releasing Python objects, and crashes if the interpreter
    # shuts down under it (PyO3/pyo3-async-runtimes#40).
    os._exit(0)
