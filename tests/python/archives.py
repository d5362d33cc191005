"""Making changed copies of .pt2 files."""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Members = dict[str, bytes]


def read(path: Path) -> Members:
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path: Path, members: Mapping[str, bytes], compression: int = zipfile.ZIP_STORED) -> Path:
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def name_of(members: Members, ending: str) -> str:
    (name,) = (name for name in members if name.endswith(ending))
    return name


def edited(members: Members, edit: Callable[[Any], object], ending: str = "/model.json") -> Members:
    """`edit` changes the JSON of one member in place."""
    name = name_of(members, ending)
    document = json.loads(members[name])
    edit(document)
    return members | {name: json.dumps(document).encode()}
