"""Starts the command-line tool that ships inside the package."""

import os
import sys
from pathlib import Path

from . import _core


def main() -> None:
    tool = Path(_core.__file__).parent / "bin" / "pumice"
    os.execv(tool, ["pumice", *sys.argv[1:]])


if __name__ == "__main__":
    main()
