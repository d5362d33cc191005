"""Parting a reply into reasoning, answer and tool calls as its text comes, and its grammar."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ._calls import Call, Functions, JsonArguments, Syntax, read_calls
from ._lark import ANY_TEXT, Grammar, either, literal, without
from ._parameters import object_schema
from ._text import Scanner

_SPACE = r"/[ \n]{1,3}/?"


@dataclass(frozen=True)
class Wishes:
    """What a request allows as its answer."""

    schema: dict[str, Any] | None = None
    functions: Functions = field(default_factory=dict)
    must_call: bool = False
    several_calls: bool = True

    @property
    def need_grammar(self) -> bool:
        is_strict = any(function.strict for function in self.functions.values())
        return self.schema is not None or self.must_call or is_strict


class Reader:
    """What it has read gathers in its fields, from which the caller takes it. This one finds only
    an answer."""

    def __init__(self) -> None:
        self.reasoning = ""
        self.content = ""
        self.calls: list[Call] = []

    def feed(self, text: str) -> None:
        self.content += text

    def finish(self) -> None:
        pass


class Layout(ABC):
    """Of the replies to one request."""

    @abstractmethod
    def reader(self) -> Reader: ...

    @abstractmethod
    def grammar(self) -> str: ...


class _Trimmer:
    """Holds whitespace back until something follows it."""

    def __init__(self, drops_first: bool) -> None:
        self._dropping = drops_first
        self.held = ""

    def __call__(self, text: str) -> str:
        text = text.lstrip() if self._dropping else self.held + text
        kept = text.rstrip()
        self.held, self._dropping = text[len(kept) :], self._dropping and not kept
        return kept


@dataclass(frozen=True)
class Blocks(Layout):
    """Reasoning between two markers, then an answer, then calls. Any of them may be missing."""

    wishes: Wishes
    syntax: Syntax | None = None
    thinking: tuple[str, str] | None = None
    is_thinking: bool = False  # The prompt has opened the block.
    may_think: str | None = None  # how a grammar lets the model open it
    drops_first_space: bool = False

    def reader(self) -> Reader:
        return _BlockReader(self)

    def grammar(self) -> str:
        grammar, wishes = Grammar(), self.wishes
        choices = []
        if wishes.schema is not None and not wishes.must_call:
            choices.append(grammar.json(wishes.schema))
        if self.syntax and wishes.functions:
            calls = self.syntax.rule(grammar, wishes.functions, wishes.several_calls)
            marker = self.syntax.marker
            if wishes.must_call or wishes.schema is not None:
                choices.append(f"{literal(marker or '')} {calls}")
            else:
                return self._free_text_or(grammar, calls, marker)
        answer = grammar.rule(either(*choices))
        direct = f'" "? {answer}' if self.drops_first_space else answer
        if self.thinking and (self.is_thinking or self.may_think):
            thought = f"{grammar.through(self.thinking[1])} {_SPACE} {answer}"
            whole = thought if self.is_thinking else either(f"{self.may_think} {thought}", direct)
            return grammar.starting_with(whole)
        return grammar.starting_with(direct)

    def _free_text_or(self, grammar: Grammar, calls: str, marker: str | None) -> str:
        if marker:
            answer = either(grammar.terminal(without(marker)), f"{grammar.through(marker)} {calls}")
        else:
            text = grammar.terminal(rf'{ANY_TEXT} & ~/\s*\[?\s*\{{\s*"(?s:.*)/')
            answer = either(text, calls)
        if self.thinking and self.is_thinking:
            return grammar.starting_with(f"{grammar.through(self.thinking[1])} {answer}")
        return grammar.starting_with(answer)


class _BlockReader(Reader):
    def __init__(self, layout: Blocks) -> None:
        super().__init__()
        self._layout = layout
        self._syntax = layout.syntax if layout.wishes.functions else None
        self._held = ""  # while it is unknown what the text is, and all the text of calls
        self._drops_space = layout.drops_first_space
        self._has_thought = False
        self._scanner = Scanner([])
        self._trim = _Trimmer(drops_first=False)
        self._state: Callable[[str], None] = self._before_answer
        if layout.thinking:
            self._state = self._open_thought if layout.is_thinking else self._before_thought

    def feed(self, text: str) -> None:
        if self._drops_space and text:
            text, self._drops_space = text.removeprefix(" "), False
        self._state(text)

    def _enter(self, state: Callable[[str], None], text: str) -> None:
        self._state, self._held = state, ""
        state(text)

    def _before_thought(self, text: str) -> None:
        assert self._layout.thinking
        self._held += text
        start, marker = self._held.lstrip(), self._layout.thinking[0]
        if start.startswith(marker):
            self._enter(self._open_thought, start.removeprefix(marker))
        elif not marker.startswith(start):
            self._enter(self._before_answer, self._held)

    def _open_thought(self, text: str) -> None:
        assert self._layout.thinking
        self._scanner, self._trim = Scanner(self._layout.thinking[1:]), _Trimmer(drops_first=True)
        self._enter(self._in_thought, text)

    def _in_thought(self, text: str) -> None:
        assert self._layout.thinking
        thought, rest = self._scanner.feed(text)
        self.reasoning += self._trim(thought)
        if rest is not None:
            self._has_thought, self._trim = True, _Trimmer(drops_first=False)
            self._enter(self._before_answer, rest.removeprefix(self._layout.thinking[1]))

    def _before_answer(self, text: str) -> None:
        text = self._held = (self._held + text).lstrip() if self._has_thought else self._held + text
        if not text:
            return
        if self._syntax is None:
            self._enter(super().feed, text)
        elif self._syntax.marker and self._layout.wishes.schema is None:
            self._scanner = Scanner([self._syntax.marker])
            self._enter(self._in_answer, text)
        else:
            # A marker within an answer in JSON is data.
            start = "".join(text.split())
            opening = self._syntax.marker or "".join(self._syntax.opening.split())
            openings = (opening,) if self._syntax.marker else (opening, '{"type":"function"')
            if start.startswith(openings):
                self._enter(self._in_calls, text)
            elif not any(opening.startswith(start) for opening in openings):
                self._enter(super().feed, text)

    def _in_answer(self, text: str) -> None:
        answer, rest = self._scanner.feed(text)
        self.content += self._trim(answer)
        if rest is not None:
            self._enter(self._in_calls, rest)

    def _in_calls(self, text: str) -> None:
        self._held += text

    def finish(self) -> None:
        if self._state == self._in_thought:
            self.reasoning += self._trim(self._scanner.flush())
            return
        rest, wishes = self._scanner.flush() + self._held, self._layout.wishes
        if self._syntax and self._state == self._in_calls:
            calls, rest = read_calls(self._syntax, rest, wishes.functions)
            self.calls = calls if wishes.several_calls else calls[:1]
        if rest or not self.calls:
            self.content += self._trim.held + rest


@dataclass(frozen=True)
class Channels(Layout):
    """The Harmony format: messages whose headers name a channel, and for a call its recipient."""

    wishes: Wishes

    MARKUP = "<|start|> <|channel|> <|constrain|> <|message|> <|end|>"
    CALL_END = "<|call|>"

    def reader(self) -> Reader:
        return _ChannelReader(self.wishes)

    def grammar(self) -> str:
        grammar, wishes = Grammar(), self.wishes
        as_json = '(" "? "<|constrain|>" " "? "json" | " json")? "<|message|>"'
        choices = []
        for name, function in wishes.functions.items():
            recipient, channel = f" to=functions.{name}", "<|channel|>commentary"
            header = grammar.terminal(
                f"{either(literal(recipient + channel), literal(channel + recipient))} {as_json}"
            )
            choices.append(f"{header} {grammar.json(object_schema(function), function.strict)}")
        if not wishes.must_call:
            header = grammar.terminal(f'"<|channel|>final" {as_json}')
            is_free = wishes.schema is None
            answer = grammar.terminal(without("<|end|>")) if is_free else ""
            choices.append(f"{header} {answer or grammar.json(wishes.schema or {})}")
        thought = f'"<|channel|>analysis<|message|>" {grammar.through("<|end|>")}'
        return grammar.starting_with(f'({thought} "<|start|>assistant")? {either(*choices)}')


_RECIPIENT = re.compile(r"to=functions\.([\w.:-]+)")
_BARE_ARGUMENTS = JsonArguments("<call>", None, "", " ")


class _ChannelReader(Reader):
    def __init__(self, wishes: Wishes) -> None:
        super().__init__()
        self._wishes = wishes
        self._header = ""
        self._in_body = False
        self._arguments = ""
        self._scanner = Scanner(["<|message|>"])

    def _recipient(self) -> str | None:
        found = _RECIPIENT.search(self._header) if self._wishes.functions else None
        return found[1] if found else None

    def _take(self, text: str) -> None:
        if not self._in_body:
            self._header += text
        elif self._recipient():
            self._arguments += text
        elif "<|channel|>analysis" in self._header:
            self.reasoning += text
        else:
            self.content += text

    def feed(self, text: str) -> None:
        before, rest = self._scanner.feed(text)
        self._take(before)
        if rest is None:
            return
        if self._in_body:
            self._end_message()
            self._scanner = Scanner(["<|message|>"])
        else:
            is_data = self._recipient() or (
                self._wishes.schema is not None and "<|channel|>final" in self._header
            )
            self._in_body, self._scanner = True, Scanner([] if is_data else ["<|end|>"])
        self.feed(rest.partition("|>")[2])

    def _end_message(self) -> None:
        if name := self._recipient():
            self.calls, _ = read_calls(_BARE_ARGUMENTS, f"<call>{name} {self._arguments}", {})
            self.content += "" if self.calls else self._arguments
        self._header, self._in_body = "", False

    def finish(self) -> None:
        self._take(self._scanner.flush())
        if self._in_body:
            self._end_message()
        elif "<|" not in self._header:  # The model has ignored the format.
            self.content += self._header
