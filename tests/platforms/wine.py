"""Windows programs under Wine, whose Vulkan is this machine's lavapipe with validation."""

import contextlib
import os
import subprocess
from pathlib import Path

from scripts import debian
from scripts.environment import WORK
from scripts.platforms import WINDOWS_PYTHON


def _text_of(argument):
    """Wine has the root of this machine as its drive Z."""
    is_rooted = isinstance(argument, Path) and argument.is_absolute()
    return "Z:" + str(argument).replace("/", "\\") if is_rooted else str(argument)


class Wine:
    def __init__(self, display):
        own = ("PYTHON", "PUMICE_VALIDATE", "PUMICE_CACHE_DIR")
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(own)} | {
            "DISPLAY": display,
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(WORK / "wine"),
            "WINEDEBUG": "-all",
            # NumPy needs Microsoft's C library, which comes with this Python. Turned off are .NET,
            # a browser, a debugger that would wait after a crash, and a module that Wine 8 aborts.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,_wmi.pyd=",
            "WINEPATH": f"{_text_of(WINDOWS_PYTHON)};{_text_of(WINDOWS_PYTHON / 'Library/bin')}",
            # Windows programs cannot ask for a layer of this machine's loader.
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
            "VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true",
            "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn,perf",
        }

    def command(self, *arguments):
        return ["wine", *map(_text_of, arguments)]

    def run(self, *arguments, status=0, cwd=None, text="", **variables):
        """Returns the output, and on failure the errors too. The layer writes to the output."""
        done = subprocess.run(
            self.command(*arguments),
            env=self.variables | variables,
            cwd=cwd,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert status or "Validation " not in done.stdout.replace("from Validation ", ""), (
            done.stdout
        )
        return done.stdout + done.stderr if status else done.stdout


@contextlib.contextmanager
def running():
    """Wine's Vulkan needs an X server."""
    debian.install({"wine": "wine wine64", "Xvfb": "xvfb"})
    server = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(
        server, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as x:
        wine = Wine(f":{x.stdout.readline().strip()}")
        try:
            (WORK / "wine").mkdir(exist_ok=True)
            # Otherwise each program's pipes would stay open for as long as Wine's services do.
            quietly = {
                "env": wine.variables,
                "stdout": subprocess.DEVNULL,
                "stderr": subprocess.DEVNULL,
            }
            subprocess.run(["wineserver", "--persistent"], check=False, **quietly)
            subprocess.run(wine.command("winecfg", "-v", "win10"), check=True, **quietly)
            yield wine
        finally:
            subprocess.run(["wineserver", "--kill"], env=wine.variables, check=False)
            x.terminate()
