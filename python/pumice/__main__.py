"""Starts the command-line tool that ships inside the package."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from . import _core


def main() -> None:
    tool = Path(_core.__file__).parent / "bin" / "pumice"
    if sys.platform != "win32":
        os.execv(tool, ["pumice", *sys.argv[1:]])
    # Windows cannot replace a process. Ctrl-C reaches both, and this one waits for the tool's end.
    interrupts: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    status = subprocess.call([tool.with_suffix(".exe"), *sys.argv[1:]])
    sys.exit(130 if interrupts else status - (status >> 31 << 32))  # It takes a signed number.


if __name__ == "__main__":
    main()
