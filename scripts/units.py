"""The build compiles several source files as one unit. These checks keep that from mattering."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from .layers import INCLUDE

Entry = dict[str, str]
"""Of compile_commands.json."""


def files_of(entry: Entry) -> list[str]:
    """Empty if the entry is not a unit's."""
    unit = Path(entry["file"])
    return INCLUDE.findall(unit.read_text()) if unit.parent.name == "Unity" else []


def with_each_file_alone(entries: list[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        for file in files_of(entry):
            yield entry | {"file": file, "command": entry["command"].replace(entry["file"], file)}


def joined(files: list[str]) -> str:
    """Their texts as one, without the includes that an earlier file has."""
    lines: list[str] = []
    for file in files:
        earlier = set(filter(INCLUDE.match, lines))
        lines += [line for line in Path(file).read_text().splitlines(True) if line not in earlier]
    return "".join(lines)


def keeps_names_private(unit: Entry, database: str) -> bool:
    """A file's private function or constant could silently win over the one that the next means."""
    crossings = []
    for file in files_of(unit):
        here = f'isExpansionInFileMatching("/{Path(file).name}$")'
        crossings.append(f"allOf({here}, to(decl(unless({here}))))")
    private = 'decl(isInAnonymousNamespace(), isExpansionInFileMatching("[.]cpp$"))'
    match = f"match declRefExpr(to({private}), anyOf(unless(anything()), {', '.join(crossings)}))"
    command = ["clang-query", "-p", database, "--extra-arg=-w", "-c", match, unit["file"]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0 and done.stdout.strip() == "0 matches.":
        return True
    print(f"{done.stdout}{done.stderr}Another file's private name is used here; rename that one.")
    return False
