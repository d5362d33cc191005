"""Runs clang-tidy. It takes minutes, so it skips what has passed before."""

import json
import os
import shlex
import subprocess
import tempfile
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import compress
from pathlib import Path

from .environment import BUILD, ROOT, WORK
from .lint_record import Record
from .platforms import clang_flags_for_windows
from .units import Entry, files_of, joined, keeps_names_private, with_each_file_alone

_PRECOMPILED = "cmake_pch.hxx"
# With fewer changed files than this, checking each is quicker than checking their unit.
_LEAST_TO_JOIN = 3


def _flags_of_unbuilt(source: str) -> list[str]:
    """For a source that this machine's build has no command for, and none that is like it."""
    headers = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    if source.endswith(".c"):
        return ["--", "-std=c11", *headers]
    if source.endswith("_windows.cpp"):
        fmt = BUILD / "_deps" / "fmt-src" / "include"
        return ["--", "-std=c++20", *headers, f"-isystem{fmt}", *clang_flags_for_windows()]
    return []


def _joined_name(unit: Entry) -> str:
    return unit["file"] + ".joined.cpp"


def _write_database(entries: list[Entry], folder: str, pool: Executor) -> None:
    """GCC's precompiled headers mean nothing to Clang, which makes its own."""
    commands = json.dumps(entries)
    headers = []
    for number, entry in enumerate(entries):
        if entry["file"].endswith(_PRECOMPILED + ".cxx"):
            header, own = entry["file"].removesuffix(".cxx"), f"{folder}/{number}.pch"
            flags = shlex.split(entry["command"].partition(" -Winvalid-pch")[0])[1:]
            flags.append("-Wno-pragma-system-header-outside-header")
            headers.append(["clang++-22", *flags, "-fpch-instantiate-templates", header, "-o", own])
            commands = commands.replace(f"-include {header}", f"-include-pch {own}")
    list(pool.map(subprocess.check_call, headers))
    Path(folder, "compile_commands.json").write_text(commands)


def _complaints(source: str, database: str, *options: str) -> str:
    # In a precompiled header, libstdc++ cannot hide its own use of what is deprecated.
    command = ["clang-tidy", "--quiet", "--extra-arg=-Wno-deprecated-declarations", *options]
    command += ["-p", database, source, *_flags_of_unbuilt(source)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return "" if done.returncode == 0 else done.stdout + done.stderr or f"{source}: failed\n"


def _passes_joined(unit: Entry, database: str) -> bool:
    """Some checks look only at the main file, so the unit's includes would hide the code."""
    files = files_of(unit)
    Path(_joined_name(unit)).write_text(joined(files))
    return not _complaints(_joined_name(unit), database, f"--extra-arg=-I{Path(files[0]).parent}")


def check(files: list[str]) -> bool:
    """Headers are checked through the sources that include them."""
    commands = (BUILD / "compile_commands.json").read_text().replace(" -fno-gnu-unique", "")
    entries = list(with_each_file_alone(json.loads(commands)))
    flags_of = {entry["file"]: entry["command"] for entry in entries}
    record = Record(ROOT, WORK / "linted.json")
    paths = [str(ROOT / name) for name in files if name.endswith((".c", ".cpp"))]
    new = {path for path in paths if record.is_new(path, flags_of.get(path, ""))}
    if not new:
        return True
    units = [entry for entry in entries if new.intersection(files_of(entry))]
    for unit in units:
        name = _joined_name(unit)
        entries.append(
            unit | {"file": name, "command": unit["command"].replace(unit["file"], name)}
        )

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        _write_database(entries, folder, pool)

        def fails_alone(source: str) -> bool:
            print(complaints := _complaints(source, folder), end="", flush=True)
            return bool(complaints)

        def failing_in(unit: Entry) -> list[str]:
            own = [file for file in files_of(unit) if file in new]
            if not keeps_names_private(unit, folder):
                return own
            if len(own) >= _LEAST_TO_JOIN and _passes_joined(unit, folder):
                return []
            return list(filter(fails_alone, own))

        others = sorted(new.difference(*map(files_of, units)))
        in_units, alone = pool.map(failing_in, units), pool.map(fails_alone, others)
        failed = set(compress(others, alone)).union(*in_units)
    for source in new - failed:
        record.note_passed(source)
    return not failed
