"""The blocks of code in the documentation."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PARTS = re.compile(
    r"^#+ (?P<heading>[^\n]+)|^```(?P<language>\w*)\n(?P<code>.*?)^```", re.M | re.S
)


@dataclass(frozen=True)
class Snippet:
    page: str
    heading: str
    language: str
    code: str

    def __str__(self) -> str:
        return f"{self.page}: {self.heading}"


def snippets() -> list[Snippet]:
    found = []
    for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]:
        heading = ""
        for part in _PARTS.finditer(path.read_text()):
            heading = part["heading"] or heading
            if part["code"]:
                found.append(Snippet(path.name, heading, part["language"], part["code"]))
    return found
