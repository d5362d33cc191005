"""Checks that includes point one way, as the table in docs/architecture.md says."""

import re
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

_ROW = re.compile(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|$", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_VULKAN = ("vulkan/", "vk_mem_alloc.h", "vk/vulkan.h")


def _allowed(root: Path) -> dict[str, set[str]]:
    """For each folder of src/: itself, those in its row, and all that they may include."""
    page = (root / "docs" / "architecture.md").read_text()
    table = page.partition("| Folder of `src/` |")[2].partition("\n\n")[0]
    listed = {name: re.findall(r"`(\w+)`", cell) for name, cell in _ROW.findall(table)}
    allowed: dict[str, set[str]] = {}
    for name in TopologicalSorter(listed).static_order():  # It raises if there is a cycle.
        allowed[name] = {name}.union(*(allowed[other] for other in listed[name]))
    return allowed


def wrong_includes(root: Path, files: list[str]) -> Iterator[str]:
    allowed = _allowed(root)
    folders = {path.name for path in (root / "src").iterdir()}
    outside = {"include": set(), "examples": set(), "cli": {"base"}, "python": {"api", "base"}}
    for name in files:
        top, folder, *_ = Path(name).parts
        if top == "src" and folder not in allowed:
            yield f"{name}: docs/architecture.md has no row for {folder}"
            continue
        may_include = allowed[folder] if top == "src" else outside.get(top, folders)
        sees_vulkan = top in ("tests", "examples") or name.startswith(
            ("src/vk/", "include/pumice/vulkan.h")
        )
        for number, line in enumerate((root / name).read_text().splitlines(), 1):
            header = found[1] if (found := INCLUDE.match(line)) else ""
            if (
                header.partition("/")[0] in folders - may_include
                or (".." in Path(header).parts and top != "tests")
                or (header.startswith(_VULKAN) and not sees_vulkan)
            ):
                yield f"{name}:{number}: may not include {header}; see docs/architecture.md"
