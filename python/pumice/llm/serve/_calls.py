"""The ways in which models write tool calls: reading each, and its grammar."""

import ast
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._errors import unsupported
from ._lark import Grammar, either, literal
from ._parameters import DECODER, Parameters, object_schema, python_literal, value_of
from ._requests import Function

Functions = dict[str, Function]

# In a syntax, this stands for the id of a call. Some templates insist on nine letters or digits.
CALL_ID = "ProbeId00"
TAG = re.compile(r"<[^<>\s=]+>|\[/?[A-Z_]+\]")

_NAME = r"(?P<name>[\w.:-]+)"


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def arguments_json(self) -> str:
        text = json.dumps(self.arguments, ensure_ascii=False, allow_nan=False)
        return text.encode(errors="backslashreplace").decode()  # for lone surrogates


def _loosely(text: str) -> str:
    """A pattern for the text with any whitespace."""
    return r"\s*".join(map(re.escape, text.split())).replace(CALL_ID, r"[\w-]+")


def _exactly(text: str) -> str:
    return " /[a-zA-Z0-9]{9}/ ".join(map(literal, text.split(CALL_ID)))


@dataclass(frozen=True)
class Syntax(ABC):
    """Calls are `opening`, a name, its arguments, as often as need be `between` and another name
    with its arguments, and `closing`. If `between` is None, a reply has only one call."""

    opening: str
    between: str | None
    closing: str

    @property
    def marker(self) -> str | None:
        """What tells calls from text. Without one, they can only be the whole answer."""
        tag = TAG.match(self.opening)
        return tag[0] if tag else self.opening if self.opening.startswith("<") else None

    @property
    def markup(self) -> str:
        return " ".join(text for text in vars(self).values() if isinstance(text, str))

    @property
    def _before_name(self) -> re.Pattern[str]:
        """A name, after what the first call and the others both have before it."""
        shared, between = self.opening, self.between or self.opening
        while not between.endswith(shared):
            shared = shared[1:]
        last_tag = shared[max(shared.rfind("<"), 0) :]
        return re.compile(rf"{_loosely(last_tag)}\s*{_NAME}")

    @abstractmethod
    def read(self, text: str, functions: Functions) -> Iterator[tuple[Call, int]]:
        """Each whole call, with where it ends. It may raise ValueError at one that is broken."""

    @abstractmethod
    def _call_rule(self, grammar: Grammar, function: Function) -> str:
        """A name and its arguments."""

    def rule(self, grammar: Grammar, functions: Functions, several: bool) -> str:
        """The calls, from the end of the marker."""
        call = grammar.rule(either(*(self._call_rule(grammar, f) for f in functions.values())))
        more = f"({_exactly(self.between)} {call})*" if several and self.between else ""
        opening = self.opening.removeprefix(self.marker or "")
        return grammar.rule(f"{_exactly(opening)} {call} {more} {_exactly(self.closing)}")


@dataclass(frozen=True)
class JsonArguments(Syntax):
    """As in `[CALL]name[ARGS]{"a": 1}`."""

    after_name: str

    def read(self, text: str, functions: Functions) -> Iterator[tuple[Call, int]]:
        # Some models leave out the id that their template writes.
        head = re.compile(self._before_name.pattern + r"[^{]{0,200}")
        end = 0
        while found := head.search(text, end):
            arguments, end = DECODER.raw_decode(text, found.end())
            yield Call(found["name"], arguments), end

    def _call_rule(self, grammar: Grammar, function: Function) -> str:
        arguments = grammar.json(object_schema(function), function.strict)
        return f"{_exactly(function.name + self.after_name)} {arguments}"


@dataclass(frozen=True)
class JsonObjects(JsonArguments):
    """As in `<call>{"name": "f", "arguments": {"a": 1}}</call>`, with the keys in any order."""

    name_key: str
    arguments_key: str

    def read(self, text: str, functions: Functions) -> Iterator[tuple[Call, int]]:
        end = 0
        while (start := text.find("{", end)) >= 0:
            call, end = DECODER.raw_decode(text, start)
            keys = (self.arguments_key, "arguments", "parameters")
            arguments: Any = next((call[key] for key in keys if call.get(key) is not None), {})
            if isinstance(arguments, str):
                arguments = DECODER.decode(arguments)
            yield Call(call.get(self.name_key), arguments), end


@dataclass(frozen=True)
class TaggedArguments(Syntax):
    """As in `<function=f><parameter=a>1</parameter></function>`, where strings have no quotes."""

    after_name: str
    before_key: str
    before_text: str
    before_json: str
    after_value: str

    def read(self, text: str, functions: Functions) -> Iterator[tuple[Call, int]]:
        # Whitespace belongs to a value, but for the line breaks that the template adds.
        first_break = r"\n?" if self.before_text.endswith("\n") else ""
        last_break = r"\n?" if self.after_value.startswith("\n") else ""
        argument = re.compile(
            rf"\s*{_loosely(self.before_key)}(?P<key>[^<>\n]+?)"
            rf"(?:{_loosely(self.before_text)}|{_loosely(self.before_json)}){first_break}"
            rf"(?P<value>.*?){last_break}{_loosely(self.after_value)}",
            re.DOTALL,
        )
        head = re.compile(self._before_name.pattern + _loosely(self.after_name))
        tail = re.compile(rf"\s*{_loosely(TAG.findall(self.closing)[0])}")
        end = 0
        while found := head.search(text, end):
            name, end = found["name"], found.end()
            arguments: dict[str, Any] = {}
            while found := argument.match(text, end):
                key, end = found["key"], found.end()
                arguments[key] = value_of(found["value"], key, functions.get(name))
            if not (found := tail.match(text, end)):
                return
            yield Call(name, arguments), (end := found.end())

    def _call_rule(self, grammar: Grammar, function: Function) -> str:
        parameters = Parameters(grammar, function)
        parts = [_exactly(function.name + self.after_name)]
        for name in parameters.schemas:
            key = self.before_key + name
            value = parameters.unquoted(
                name, key + self.before_text, key + self.before_json, self.after_value
            )
            parts.append(value if name in parameters.required else f"{value}?")
        return " ".join(parts)


@dataclass(frozen=True)
class PythonCalls(Syntax):
    """As in `<call>[f(a=1), g(b="x")]</call>`. Nothing is evaluated but literals."""

    def read(self, text: str, functions: Functions) -> Iterator[tuple[Call, int]]:
        start = text.index("[", len(self.marker or ""))
        after = self.closing.removeprefix("]").strip()
        end = text.rindex(after) if after and after in text else text.rindex("]") + 1
        try:
            listed = ast.parse(text[start:end].strip(), mode="eval").body
        except (SyntaxError, MemoryError):
            return
        for call in listed.elts if isinstance(listed, ast.List) else []:
            if not isinstance(call, ast.Call) or call.args:
                return
            arguments = {str(word.arg): python_literal(word.value) for word in call.keywords}
            yield Call(ast.unparse(call.func).replace(" ", ""), arguments), end

    def _call_rule(self, grammar: Grammar, function: Function) -> str:
        parameters = Parameters(grammar, function)
        rest, may_end = "", True  # one or more of the later parameters
        for name, schema in reversed(parameters.schemas.items()):
            more = f'(", " {rest}){"?" if may_end else ""}' if rest else ""
            given = f"{literal(name + '=')} {parameters.json(schema)} {more}"
            is_required = name in parameters.required
            rest = grammar.rule(given if is_required or not rest else either(given, rest))
            may_end = may_end and not is_required
        return f'{literal(function.name + "(")} {rest}{"?" if rest and may_end else ""} ")"'


@dataclass(frozen=True)
class DeclaredCalls(Syntax):
    """Any other syntax, which the tokenizer's `response_template` describes."""

    tokenizer: Any
    sample: str

    def read(self, text: str, functions: Functions) -> Iterator[tuple[Call, int]]:
        tools = [function.model_dump() for function in functions.values()]
        message = self.tokenizer.parse_response(text, prefix="", tools=tools)
        for call in message.get("tool_calls") or []:
            yield Call(call["function"]["name"], call["function"]["arguments"]), len(text)

    def _call_rule(self, grammar: Grammar, function: Function) -> str:
        reason = "cannot be required, named or strict in this model's syntax for calls"
        raise unsupported("tool_choice", reason)


def read_calls(syntax: Syntax, text: str, functions: Functions) -> tuple[list[Call], str]:
    """The calls with which the text begins, and the text that is left."""
    calls, end = [], 0
    try:
        for call, call_end in syntax.read(text, functions):
            if not isinstance(call.name, str) or not isinstance(call.arguments, dict):
                break
            if not re.fullmatch(_NAME, call.name):
                break
            if syntax.marker is None and call.name not in functions:
                break  # It is an answer in JSON.
            call.arguments_json()
            calls.append(call)
            end = call_end
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    rest = text[end:]
    if calls:
        for piece in re.findall(rf"{TAG.pattern}|`+|[}}\]]", syntax.closing):
            rest = rest.lstrip().removeprefix(piece)
        rest = rest.strip()
    return calls, rest
