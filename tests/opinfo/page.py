"""Writes docs/operators.md from the registry and from results of `python -m tests.opinfo`."""

import argparse
from collections import defaultdict
from pathlib import Path
from string import Template

from pumice import _core

from .report import Results, table

HERE = Path(__file__).parent


def _operators() -> str:
    overloads = defaultdict(list)
    for target in _core.operators():
        if target.startswith("aten."):
            _, name, overload = target.split(".")
            overloads[name].append(overload)
    by_letter = defaultdict(list)
    for name in sorted(overloads, key=lambda name: name.strip("_")):
        forms = "" if overloads[name] == ["default"] else f" ({', '.join(overloads[name])})"
        by_letter[name.strip("_")[0]].append(f"`{name}`{forms}")
    return "\n\n".join(", ".join(names) for names in by_letter.values())


def _faults(results: Results) -> str:
    """Entries that should pass and do not, and any that is wrong or crashes."""
    dtypes = defaultdict(list)
    reasons: dict[tuple[str, str], str] = {}
    for name, dtype, core, result in results.rows():
        status = result["status"]
        if status in ("wrong", "crash") or (core and status != "pass"):
            dtypes[name, status].append(dtype)
            reasons.setdefault((name, status), result["failures"][0]["why"])
    if not dtypes:
        return "Every entry that decomposes to Core ATen passes, and no other is wrong or crashes."
    lines = ["| Entry | dtypes | Status | First reason |", "| --- | --- | --- | --- |"]
    for (name, status), names in dtypes.items():
        reason = reasons[name, status][:160].replace("|", "\\|")
        lines.append(f"| `{name}` | {', '.join(names)} | {status} | {reason} |")
    return "\n".join(lines)


def _others(results: Results, status: str) -> str:
    names = {name for name, _, core, r in results.rows() if not core and r["status"] == status}
    return ", ".join(f"`{name}`" for name in sorted(names)) or "None."


def page(results: Results) -> str:
    setting = results.setting
    rows = [result for *_, result in results.rows()]
    return Template((HERE / "operators.md.in").read_text()).substitute(
        operators=_operators(),
        overloads=sum(target.startswith("aten.") for target in _core.operators()),
        device=setting["device"]
        + (f" with `PUMICE_CAPS={setting['caps']}`" * bool(setting["caps"])),
        torch=setting["torch"],
        command=f" --sample {setting['sample']}" if setting["sample"] else "",
        passed=f"{sum(result['passed'] for result in rows):,}",
        table=table(results),
        faults=_faults(results),
        refused=_others(results, "refused"),
        unexportable=_others(results, "unexportable"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo.page", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--output", type=Path, default=HERE.parents[1] / "docs" / "operators.md")
    options = parser.parse_args()
    results = Results(options.results)
    if not results.entries:
        parser.error(f"{options.results} has no results")
    options.output.write_text(page(results))


if __name__ == "__main__":
    main()
