"""Writing grammars in llguidance's dialect of Lark."""

import json
from typing import Any

from ._errors import ApiError

ANY_TEXT = "/(?s:.*)/"

# With free whitespace, a weak model can go on with it for ever.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_DATA_KEYWORDS = ("const", "enum", "default", "examples")


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f") if text else '""'


def without(text: str) -> str:
    """Any text in which this one does not occur."""
    return f"({ANY_TEXT} & ~({ANY_TEXT} {literal(text)} {ANY_TEXT}))"


def either(*choices: str) -> str:
    return f"({' | '.join(choices)})"


def refuse_remote_references(schema: Any, param: str) -> None:
    if isinstance(schema, dict):
        reference = schema.get("$ref")
        if isinstance(reference, str) and not reference.startswith("#"):
            raise ApiError(f"{param}: a $ref must point within the schema, from '#'", param)
        schema = [value for key, value in schema.items() if key not in _DATA_KEYWORDS]
    if isinstance(schema, list):
        for item in schema:
            refuse_remote_references(item, param)


class Grammar:
    """Each method adds a definition, and returns its name."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def _define(self, prefix: str, body: str, attributes: str = "") -> str:
        name = f"{prefix}{len(self._lines)}"
        self._lines.append(f"{name}{attributes}: {body}")
        return name

    def rule(self, body: str) -> str:
        return self._define("rule", body)

    def terminal(self, body: str) -> str:
        return self._define("TERMINAL", body)

    def through(self, text: str) -> str:
        """Any text, up to the end of the first occurrence of this one."""
        return self._define("rule", f"{ANY_TEXT} {literal(text)}", "[lazy]")

    def json(self, schema: dict[str, Any], strict: bool = True) -> str:
        """Unless `strict`, keywords that cannot be enforced are left out."""
        options = _JSON_OPTIONS | {"lenient": not strict, "coerce_one_of": not strict}
        return self.rule(f"%json {json.dumps(schema | {'x-guidance': options})}")

    def starting_with(self, body: str) -> str:
        return "\n".join([f"start: {body}", *self._lines])
