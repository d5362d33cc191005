"""Writing grammars in llguidance's dialect of Lark."""

import json
from typing import Any

from ._errors import ApiError

ANY_TEXT = "/(?s:.*)/"
MAX_GRAMMAR_LENGTH = 2**20

# With free whitespace, a weak model can go on with it for ever.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f") if text else '""'


def without(text: str) -> str:
    """Any text in which this one does not occur."""
    return f"({ANY_TEXT} & ~({ANY_TEXT} {literal(text)} {ANY_TEXT}))"


def either(*choices: str) -> str:
    return f"({' | '.join(choices)})"


class Grammar:
    """Each method adds a definition, and returns its name."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._length = 0

    def _define(self, prefix: str, body: str, attributes: str = "") -> str:
        self._length += len(body)
        if self._length > MAX_GRAMMAR_LENGTH:
            message = f"the schemas make a grammar of more than {MAX_GRAMMAR_LENGTH} characters"
            raise ApiError(message, code="invalid_schema")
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
        return "\n".join([f"start: {self.rule(body)}", *self._lines])
