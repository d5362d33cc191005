"""Checks formatting and includes, and runs ruff, mypy and clang-tidy."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .environment import BUILD, ROOT, WORK
from .layers import INCLUDE, wrong_includes
from .lint_record import Record
from .platforms import clang_flags_for_windows

_PRECOMPILED = "cmake_pch.hxx"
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


def _flags_of_unbuilt(source: str) -> list[str]:
    """For a source that this machine's build has no command for, and none that is like it."""
    headers = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    if source.endswith(".c"):
        return ["--", "-std=c11", *headers]
    if source.endswith("_windows.cpp"):
        fmt = BUILD / "_deps" / "fmt-src" / "include"
        return ["--", "-std=c++20", *headers, f"-isystem{fmt}", *clang_flags_for_windows()]
    return []


def _command_of_each_file() -> Iterator[dict[str, str]]:
    """The build compiles several files as one, which would hide an include that one lacks."""
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = entry["file"]
        for file in INCLUDE.findall(Path(unit).read_text()) if "/Unity/" in unit else [unit]:
            yield entry | {"file": file, "command": entry["command"].replace(unit, file)}


def _clang_tidy(files: list[str]) -> bool:
    """Headers are checked through the sources that include them.

    The other tools take seconds. This one takes minutes, so it skips what has passed before.
    """
    commands = json.dumps(list(_command_of_each_file())).replace(" -fno-gnu-unique", "")
    flags_of = {entry["file"]: entry["command"] for entry in json.loads(commands)}
    record = Record(ROOT, WORK / "linted.json")
    sources = [name for name in files if name.endswith((".c", ".cpp"))]
    sources = [name for name in sources if record.is_new(name, flags_of.get(str(ROOT / name), ""))]
    if not sources:
        return True
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        # GCC's precompiled headers mean nothing to Clang, which makes its own.
        headers = []
        for number, entry in enumerate(json.loads(commands)):
            if entry["file"].endswith(_PRECOMPILED + ".cxx"):
                header, own = entry["file"].removesuffix(".cxx"), f"{folder}/{number}.pch"
                flags = shlex.split(entry["command"].partition(" -Winvalid-pch")[0])[1:]
                making = ["clang++-22", *flags, "-fpch-instantiate-templates", header, "-o", own]
                headers.append(pool.submit(_passes, *making))
                commands = commands.replace(f"-include {header}", f"-include-pch {own}")
        if not all(header.result() for header in headers):
            return False
        Path(folder, "compile_commands.json").write_text(commands)
        # In a precompiled header, libstdc++ cannot hide its own use of what is deprecated.
        command = [
            "clang-tidy",
            "--quiet",
            "--extra-arg=-Wno-deprecated-declarations",
            "-p",
            folder,
        ]
        outcomes = pool.map(lambda name: _passes(*command, name, *_flags_of_unbuilt(name)), sources)
        failed = False
        for source, passed in zip(sources, outcomes, strict=True):
            if passed:
                record.note_passed(source)
            failed |= not passed
    return not failed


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
        passed["clang-tidy"] = _clang_tidy(cpp)
    if failed := [tool for tool, ok in passed.items() if not ok]:
        sys.exit(f"lint: {', '.join(failed)} failed")
    print(f"lint: {', '.join(passed) or 'nothing'} passed")


if __name__ == "__main__":
    main()
