"""A tool's parameters one by one, for the syntaxes that do not write them as one JSON object."""

import ast
import json
from typing import Any

from llguidance import regex_to_lark

from ._errors import unsupported
from ._lark import ANY_TEXT, Grammar, either, literal, without
from ._requests import Function

Schema = dict[str, Any]

_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
_MOST_ALTERNATIVES = 256
# What these say is lost when an object is written a property at a time, or a string without quotes.
_OF_WHOLE_OBJECTS = {"$ref", "allOf", "anyOf", "oneOf", "if", "not", "minProperties"}
_OF_WHOLE_OBJECTS |= {"maxProperties", "dependentRequired", "dependentSchemas", "propertyNames"}
_OF_JSON_STRINGS = {"format", "allOf", "not", "if"}


def _refuse(_: str) -> None:
    raise ValueError("not JSON")


DECODER = json.JSONDecoder(parse_constant=_refuse, strict=False)


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_CONSTANTS[node.id]) if node.id in _JSON_CONSTANTS else node


def python_literal(node: ast.expr) -> Any:
    return ast.literal_eval(_JsonConstants().visit(node))


def _decoded(text: str) -> Any:
    """Some templates print values as Python does, and their models have learned that."""
    try:
        return DECODER.decode(text)
    except ValueError:
        value = python_literal(ast.parse(text.strip(), mode="eval").body)
        if not isinstance(value, (bool, list, dict, type(None))):
            raise
        return value


def _keyword(schema: Any, name: str, kind: type) -> Any:
    value = schema.get(name) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()


def object_schema(function: Function) -> Schema:
    """A model has no reason to invent parameters beside those that are listed."""
    schema = function.parameters
    is_closed = not schema or (
        "properties" in schema
        and _OF_WHOLE_OBJECTS.isdisjoint(schema)
        and all(name in list(_keyword(schema, "properties", dict)) for name in _required(schema))
    )
    return ({"additionalProperties": False} if is_closed else {}) | schema | {"type": "object"}


def _required(schema: Schema) -> list[str]:
    return [name for name in _keyword(schema, "required", list) if isinstance(name, str)]


def _alternatives(schema: Any, root: Schema) -> list[Schema]:
    """Schemas with at most one type each, of which a value must fit one."""
    found: list[Schema] = []
    waiting = [schema]
    for _ in range(_MOST_ALTERNATIVES):
        if not waiting:
            return found
        one = waiting.pop(0)
        one = dict(one) if isinstance(one, dict) else {}
        if isinstance(reference := one.pop("$ref", None), str):
            target = root
            for step in reference.split("/")[1:]:
                target = _keyword(target, step.replace("~1", "/").replace("~0", "~"), dict)
            waiting.append(target | one)
        elif options := _keyword(one, "anyOf", list):
            del one["anyOf"]
            waiting += [one | option for option in options if isinstance(option, dict)]
        elif kinds := _keyword(one, "type", list):
            waiting += [one | {"type": kind} for kind in kinds]
        else:
            found.append(one)
    return [{}]


def _constants(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(_keyword(schema, "enum", list))


def value_of(text: str, name: str, function: Function | None) -> Any:
    """Only the schema tells whether 7 is a number or a string."""
    root = function.parameters if function else {}
    options = _alternatives(_keyword(root, "properties", dict).get(name), root)
    if any(text in _constants(option) for option in options):
        return text
    try:
        value = _decoded(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text
    kinds = [option.get("type") for option in options]
    names = {bool: ["boolean"], int: ["integer", "number"], float: ["number"], dict: ["object"]}
    names |= {list: ["array"], type(None): ["null"]}
    fits = any(kind in kinds for kind in names.get(type(value), []))
    return value if fits or not ("string" in kinds or isinstance(value, str)) else text


class Parameters:
    """Adds the rules for the values of a tool's parameters to a grammar."""

    def __init__(self, grammar: Grammar, function: Function) -> None:
        self._grammar = grammar
        self._function = function
        self._root = function.parameters
        self._check(self._root, _OF_WHOLE_OBJECTS)
        self.required = _required(self._root)
        self.schemas = dict(_keyword(self._root, "properties", dict))
        self.schemas |= {name: {} for name in self.required if name not in self.schemas}

    def _check(self, schema: Schema, unenforced: set[str]) -> None:
        if self._function.strict and (keywords := sorted(unenforced & set(schema))):
            reason = f"has {keywords[0]}, which cannot be strict in this model's syntax for calls"
            raise unsupported("tools", reason)

    def json(self, schema: Any) -> str:
        shared = {key: self._root[key] for key in ("$defs", "definitions") if key in self._root}
        whole = shared | (schema if isinstance(schema, dict) else {})
        return self._grammar.json(whole, self._function.strict)

    def unquoted(self, name: str, before_text: str, before_json: str, after: str) -> str:
        """A value whose strings are bare, with what comes before and after it."""
        choices = []
        for option in _alternatives(self.schemas[name], self._root):
            constants = _constants(option)
            if constants and all(isinstance(constant, str) for constant in constants):
                choices += [(before_text, literal(constant + after)) for constant in constants]
            elif option.get("type") == "string":
                choices.append((before_text, self._string(option, after)))
            else:
                choices.append((before_json, f"{self.json(option)} {literal(after)}"))
        return either(*(f"{literal(before)} {value}" for before, value in choices))

    def _string(self, schema: Schema, after: str) -> str:
        self._check(schema, _OF_JSON_STRINGS)
        conditions = [without(after.strip())]
        least, most = _keyword(schema, "minLength", int), schema.get("maxLength", "")
        if least or isinstance(most, int):
            conditions.append(f"/(?s:.){{{least:d},{most if type(most) is int else ''}}}/")
        if self._function.strict and (pattern := _keyword(schema, "pattern", str)):
            inner = regex_to_lark(pattern.removeprefix("^").removesuffix("$"), "dw")
            start = "" if pattern.startswith("^") else ANY_TEXT
            end = "" if pattern.endswith("$") else ANY_TEXT
            conditions.append(f"({start} /{inner}/ {end})")
        return self._grammar.terminal(f"({' & '.join(conditions)}) {literal(after)}")
