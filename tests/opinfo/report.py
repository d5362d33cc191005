"""Results as a file, as a summary, and as the page docs/operators.md."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

DTYPES = ("float32", "float16", "int64", "bool")
COLUMNS = ("pass", "refused", "unexportable", "wrong", "crash")


class Results:
    """`entries` has keys such as "add float32". `setting` says what they were measured on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        saved = json.loads(path.read_text()) if path.exists() else {}
        self.setting: dict[str, Any] = saved.get("setting", {})
        self.entries: dict[str, dict[str, Any]] = saved.get("entries", {})

    def save(self) -> None:
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps({"setting": self.setting, "entries": self.entries}, indent=1))
        draft.replace(self.path)

    def rows(self) -> list[tuple[str, str, bool, dict[str, Any]]]:
        """Name, dtype, whether the entry decomposes to Core ATen, and result."""
        found = [(*key.split(), result) for key, result in sorted(self.entries.items())]
        core = {name for name, _, result in found if result.get("kind") == "core"}
        return [
            (name, dtype, name in core, result)
            for name, dtype, result in found
            if result["samples"] or result["status"] != "pass"
        ]


def table(results: Results) -> str:
    counts: dict[tuple[bool, str], Counter[str]] = defaultdict(Counter)
    for _, dtype, core, result in results.rows():
        counts[core, dtype][result["status"]] += 1
    lines = [["Entries", "dtype", "Total", *map(str.capitalize, COLUMNS), "Pass rate"]]
    lines.append(["---"] * len(lines[0]))
    for (core, dtype), count in sorted(counts.items(), key=lambda item: not item[0][0]):
        numbers = [count.total(), *(count[status] for status in COLUMNS)]
        rate = f"{count['pass'] / count.total():.1%}"
        lines.append(["Core ATen" if core else "Other", dtype, *map(str, numbers), rate])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary(results: Results, verbose: bool) -> str:
    """The failures that are faults: all of a core entry, and of others all but refusals."""
    failed = defaultdict(list)
    for name, dtype, core, result in results.rows():
        status = result["status"]
        if status in ("wrong", "crash") or (status != "pass" and (core or verbose)):
            failed[status, name, core].append((dtype, result))
    lines = []
    for (status, name, core), by_dtype in sorted(failed.items()):
        scores = [f"{dtype} {r['passed']}/{r['samples']}" for dtype, r in by_dtype]
        lines.append(f"{status} {name}{'' if core else ' (not core)'}: {', '.join(scores)}")
        failures = [failure for _, result in by_dtype for failure in result["failures"]]
        for failure in failures if verbose else failures[:1]:
            lines.append(f"    {failure['sample'][:200]}: {failure['why']}")
    return "\n".join([*lines, "", table(results)])
