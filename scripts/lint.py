"""Checks formatting and includes, and runs ruff, mypy and clang-tidy."""

import argparse
import subprocess
import sys
from pathlib import Path

from . import tidy
from .environment import ROOT
from .layers import wrong_includes

_TYPED = ("python/", "scripts/", "bench/", "examples/")


def _passes(*command: str | Path) -> bool:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
    return done.returncode == 0


def _files(names: list[str]) -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *names]
    listed = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [name for name in listed if (ROOT / name).exists()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat, and apply ruff's fixes")
    parser.add_argument("paths", nargs="*", help="files or folders; by default the whole tree")
    arguments = parser.parse_args()
    files = _files(arguments.paths)
    if not files:
        parser.error("no file of the repository matches")
    cpp = [name for name in files if name.endswith((".c", ".cpp", ".h"))]
    python = [name for name in files if name.endswith((".py", ".pyi")) or name == "dev"]

    fix = arguments.fix
    passed: dict[str, bool] = {}
    if python:
        passed["ruff check"] = _passes("ruff", "check", "--fix" if fix else "--no-fix", *python)
        passed["ruff format"] = _passes("ruff", "format", *([] if fix else ["--diff"]), *python)
    if any(name.startswith(_TYPED) for name in python):
        passed["mypy"] = _passes("mypy")
    if cpp:
        mode = ["-i"] if fix else ["--dry-run", "--Werror"]
        passed["clang-format"] = _passes("clang-format", *mode, *cpp)
        complaints = [f"{line}\n" for line in wrong_includes(ROOT, cpp)]
        sys.stdout.writelines(complaints)
        passed["includes"] = not complaints
        passed["clang-tidy"] = tidy.check(cpp)
    if failed := [tool for tool, ok in passed.items() if not ok]:
        sys.exit(f"lint: {', '.join(failed)} failed")
    print(f"lint: {', '.join(passed) or 'nothing'} passed")


if __name__ == "__main__":
    main()
