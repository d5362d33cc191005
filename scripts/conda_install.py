"""Installs the conda-forge packages that a file lists: conda_install.py LIST PREFIX."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(listing: Path, prefix: Path) -> None:
    lines = (line.partition("#")[0].strip() for line in listing.read_text().splitlines())
    specs = [line for line in lines if line]
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2])))
