"""Learning a syntax for tool calls from how made-up calls are written."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from ._calls import (
    TAG,
    Call,
    DeclaredCalls,
    JsonArguments,
    JsonObjects,
    PythonCalls,
    Syntax,
    TaggedArguments,
    read_calls,
)
from ._requests import Function

# The text of some calls, or "" if it cannot be had.
Writer = Callable[[list[Call]], str]

NAME = "probe_function"
_KEY, _TEXT, _OTHER_KEY, _NUMBER = "probe_key", "probe_text", "probe_other", 7391
_PROPERTIES = {
    _KEY: {"type": "string", "description": "A text"},
    _OTHER_KEY: {"type": "integer", "description": "A number"},
}
FUNCTION = Function(
    name=NAME,
    description="A function",
    parameters={"type": "object", "properties": _PROPERTIES, "required": []},
)
CALL = Call(NAME, {_KEY: _TEXT, _OTHER_KEY: _NUMBER})

_ARGUMENTS = rf'\{{\s*"{_KEY}":\s*"{_TEXT}",\s*"{_OTHER_KEY}":\s*{_NUMBER}\s*\}}'


def shared_start(first: str, second: str) -> str:
    """What both texts begin with, but for part of a tag."""
    units = [re.findall(rf"{TAG.pattern}|<[^<>\s=]*|(?s:.)", text) for text in (first, second)]
    return "".join(os.path.commonprefix(units))


def _between(write: Writer, last: str) -> str | None:
    found = re.search(rf"{last}(.*?){NAME}", write([CALL, CALL]), re.DOTALL)
    return found[1] if found else None


def _json(write: Writer) -> Syntax | None:
    found = re.fullmatch(rf"(.*?){NAME}(.*?){_ARGUMENTS}(.*)", write([CALL]), re.DOTALL)
    if not found:
        return None
    opening, after_name, closing = found.groups()
    parts = (opening, _between(write, _ARGUMENTS), closing, after_name)
    name_key = re.search(r'"(\w+)":\s*"$', opening)
    arguments_key = re.search(r'"(\w+)":\s*$', after_name)
    if name_key and arguments_key:
        return JsonObjects(*parts, name_key[1], arguments_key[1])
    return JsonArguments(*parts)


def _python(write: Writer) -> Syntax | None:
    found = re.fullmatch(rf"(.*?\[){NAME}\({_KEY}=.*{_NUMBER}\)(\].*)", write([CALL]), re.DOTALL)
    return PythonCalls(found[1], ", ", found[2]) if found else None


def _tagged(write: Writer) -> Syntax | None:
    pattern = "(.*?)".join(["", NAME, _KEY, _TEXT, _OTHER_KEY, str(_NUMBER), ""])
    found = re.fullmatch(pattern, write([CALL]), re.DOTALL)
    if not found:
        return None
    opening, first_key, before_text, next_key, before_json, last = found.groups()
    start = first_key.rfind("<")
    after_name, before_key = first_key[:start], first_key[start:]
    after_value = next_key.removesuffix(before_key)
    if start < 0 or not TAG.search(after_value) or not last.startswith(after_value.rstrip()):
        return None
    after_value = shared_start(after_value, last)
    closing = last.removeprefix(after_value)
    between = _between(write, f"{_NUMBER}{re.escape(after_value)}")
    pieces = (after_name, before_key, before_text, before_json, after_value)
    return TaggedArguments(opening, between, closing, *pieces) if TAG.search(closing) else None


def learn_syntax(write: Writer, tokenizer: Any) -> Syntax | None:
    """A syntax counts only if it reads back what was written."""
    sample = write([CALL])
    candidates = [learn(write) for learn in (_json, _python, _tagged)]
    if getattr(tokenizer, "response_template", None) and (tag := TAG.match(sample)):
        candidates.append(DeclaredCalls(tag[0], "", "", tokenizer, sample))
    for syntax in filter(None, candidates):
        is_recognizable = syntax.marker or syntax.opening.startswith(("{", "["))
        if is_recognizable and read_calls(syntax, sample, {NAME: FUNCTION})[0] == [CALL]:
            return syntax
    return None


def _object(call: Call) -> str:
    return json.dumps(call._asdict(), ensure_ascii=False)


def _expression(call: Call) -> str:
    pairs = (f"{key}={json.dumps(x, ensure_ascii=False)}" for key, x in call.arguments.items())
    return f"{call.name}({', '.join(pairs)})"


# Some templates list tools but write no calls. Then a marker in the template or among the tokens
# tells the syntax, and past calls become part of their message's content.
CUSTOMARY_WRITERS: dict[str, Writer] = {
    "<tool_call>": lambda calls: "\n".join(
        f"<tool_call>\n{_object(call)}\n</tool_call>" for call in calls
    ),
    "<|tool_call_start|>": lambda calls: (
        f"<|tool_call_start|>[{', '.join(map(_expression, calls))}]<|tool_call_end|>"
    ),
    "<|tool_call|>": lambda calls: f"<|tool_call|>[{', '.join(map(_object, calls))}]",
}
