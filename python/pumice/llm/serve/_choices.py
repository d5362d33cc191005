"""From the tokens of one sequence to the text of its choice."""

import codecs
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._calls import Call
from ._engine import Sequence
from ._replies import Reader
from ._text import Scanner

_Decoder = codecs.getincrementaldecoder("utf-8")


class Scored(NamedTuple):
    token: int
    start: int  # in characters, from the start of the reply
    logprobs: Any


@dataclass(slots=True)
class Delta:
    """What a choice has gained."""

    index: int
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    finish_reason: str | None = None

    def add(self, later: "Delta") -> None:
        self.content += later.content
        self.reasoning += later.reasoning
        self.calls += later.calls
        self.scored += later.scored
        self.finish_reason = later.finish_reason


class Choice:
    """Stop strings are looked for in the answer, and not in reasoning or in calls."""

    def __init__(
        self,
        index: int,
        sequence: Sequence,
        reader: Reader,
        table: list[bytes],
        ends: list[int],
        stops: list[str],
    ) -> None:
        self.index = index
        self.sequence = sequence
        self.tokens = 0
        self.is_finished = False
        self._reader = reader
        self._table = table
        self._ends = ends
        self._decoder = _Decoder("replace")
        self._stops = Scanner(stops)
        self._length = 0
        self._scored: list[Scored] = []  # until it is sure that they are not of a stop string

    def advance(self) -> Delta | None:
        """Reads the tokens that have come. Raises the sequence's error, if it has failed."""
        sequence, delta = self.sequence, Delta(self.index)
        has_ended = sequence.ended  # If so, all its tokens are there.
        while sequence.tokens and not self.is_finished:
            token, logprobs = sequence.tokens.popleft()
            self.tokens += 1
            if token in self._ends:
                self._finish(delta, "stop")
                break
            if logprobs is not None:
                self._scored.append(Scored(token, self._length, logprobs))
            self._feed(self._decoder.decode(self._table[token]))
            self._pass_on(delta)
        if has_ended and not self.is_finished:
            if sequence.error:
                raise sequence.error
            self._finish(delta, "length")
        has_news = delta.content or delta.reasoning or delta.scored or self.is_finished
        return delta if has_news else None

    def _feed(self, text: str) -> None:
        self._length += len(text)
        self._reader.feed(text)

    def _pass_on(self, delta: Delta) -> None:
        reader = self._reader
        content, stop = self._stops.feed(reader.content)
        delta.content += content
        delta.reasoning += reader.reasoning
        reader.content = reader.reasoning = ""
        if self._scored:
            shown = self._length - len(self._stops.held if stop is None else stop)
            count = sum(scored.start < shown for scored in self._scored)
            delta.scored += self._scored[:count]
            del self._scored[:count]
        if stop is not None:
            delta.finish_reason = "stop"
            self.is_finished = self.sequence.cancelled = True

    def _finish(self, delta: Delta, reason: str) -> None:
        self._feed(self._decoder.decode(b"", final=True))
        self._reader.finish()
        self._pass_on(delta)
        if not self.is_finished:
            delta.content += self._stops.flush()
            delta.scored += self._scored
            delta.calls = self._reader.calls
            delta.finish_reason = "tool_calls" if delta.calls and reason == "stop" else reason
            self.is_finished = True
