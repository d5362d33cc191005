"""Checks formatting and includes, and runs ruff, mypy and clang-tidy."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from .environment import BUILD, ROOT, WORK
from .layers import wrong_includes
from .lint_record import Record
from .platforms import clang_flags_for_windows
from .units import Entry, files_of, keeps_names_private, with_each_file_alone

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


def _write_database(entries: list[Entry], folder: str, pool: Executor) -> bool:
    """GCC's precompiled headers mean nothing to Clang, which makes its own."""
    commands = json.dumps(entries)
    headers = []
    for number, entry in enumerate(entries):
        if entry["file"].endswith(_PRECOMPILED + ".cxx"):
            header, own = entry["file"].removesuffix(".cxx"), f"{folder}/{number}.pch"
            flags = shlex.split(entry["command"].partition(" -Winvalid-pch")[0])[1:]
            making = ["clang++-22", *flags, "-fpch-instantiate-templates", header, "-o", own]
            headers.append(pool.submit(_passes, *making))
            commands = commands.replace(f"-include {header}", f"-include-pch {own}")
    Path(folder, "compile_commands.json").write_text(commands)
    return all(header.result() for header in headers)


def _clang_tidy(files: list[str]) -> bool:
    """Headers are checked through the sources that include them.

    The other tools take seconds. This one takes minutes, so it skips what has passed before.
    """
    commands = (BUILD / "compile_commands.json").read_text().replace(" -fno-gnu-unique", "")
    entries = list(with_each_file_alone(json.loads(commands)))
    flags_of = {entry["file"]: entry["command"] for entry in entries}
    paths = {str(ROOT / name) for name in files}
    units = {entry["file"]: entry for entry in entries if paths.intersection(files_of(entry))}
    record = Record(ROOT, WORK / "linted.json")
    sources = [*units, *(name for name in files if name.endswith((".c", ".cpp")))]
    sources = [name for name in sources if record.is_new(name, flags_of.get(str(ROOT / name), ""))]
    if not sources:
        return True
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        if not _write_database(entries, folder, pool):
            return False

        def check(name: str) -> bool:
            if name in units:
                return keeps_names_private(units[name], folder)
            # In a precompiled header, libstdc++ cannot hide its own use of what is deprecated.
            options = ["--quiet", "--extra-arg=-Wno-deprecated-declarations", "-p", folder]
            return _passes("clang-tidy", *options, name, *_flags_of_unbuilt(name))

        failed = False
        for source, passed in zip(sources, pool.map(check, sources), strict=True):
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
