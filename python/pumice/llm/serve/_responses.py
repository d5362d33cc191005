"""The two forms of a choice in OpenAI's responses."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from ._choices import Delta

Json = dict[str, Any]

_LEAST_LOGPROB = -9999.0  # JSON has no infinity.


class Form(ABC):
    ID_PREFIX: ClassVar[str]
    OBJECT: ClassVar[str]
    CHUNK_OBJECT: ClassVar[str]

    @abstractmethod
    def opening(self, index: int) -> Json | None:
        """What a stream says of a choice before its first token."""

    @abstractmethod
    def chunks(self, delta: Delta) -> list[Json]: ...

    @abstractmethod
    def whole(self, delta: Delta) -> Json: ...


def _choice(index: int, logprobs: Json | None, finish_reason: str | None, **text: Any) -> Json:
    return {"index": index, **text, "logprobs": logprobs, "finish_reason": finish_reason}


@dataclass(frozen=True)
class ChatForm(Form):
    ID_PREFIX = "chatcmpl-"
    OBJECT = "chat.completion"
    CHUNK_OBJECT = "chat.completion.chunk"

    spellings: list[bytes]
    table: list[bytes]
    has_logprobs: bool

    def _token(self, token: int, logprob: float) -> Json:
        return {
            "token": self.spellings[token].decode(errors="backslashreplace"),
            "logprob": max(_LEAST_LOGPROB, logprob),
            "bytes": list(self.table[token]),
        }

    def _logprobs(self, delta: Delta) -> Json | None:
        if not self.has_logprobs:
            return None
        content = [
            self._token(token, chosen) | {"top_logprobs": [self._token(*pair) for pair in top]}
            for token, _, (chosen, top) in delta.scored
        ]
        return {"content": content, "refusal": None}

    @staticmethod
    def _calls(delta: Delta) -> list[Json]:
        return [
            {
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments_json()},
            }
            for call in delta.calls
        ]

    def opening(self, index: int) -> Json:
        return _choice(index, None, None, delta={"role": "assistant", "content": ""})

    def chunks(self, delta: Delta) -> list[Json]:
        # Some clients read only one field of a chunk, and none of the chunk that finishes.
        changes: list[Json] = []
        if delta.reasoning:
            changes.append({"reasoning_content": delta.reasoning})
        if delta.content or (delta.scored and not changes):
            changes.append({"content": delta.content})
        if delta.calls:
            calls = enumerate(self._calls(delta))
            changes += [{"tool_calls": [{"index": i} | call]} for i, call in calls]
        chunks = [_choice(delta.index, None, None, delta=change) for change in changes]
        if delta.scored:
            chunks[-1]["logprobs"] = self._logprobs(delta)
        if delta.finish_reason:
            chunks.append(_choice(delta.index, None, delta.finish_reason, delta={}))
        return chunks

    def whole(self, delta: Delta) -> Json:
        message: Json = {"role": "assistant", "content": delta.content, "refusal": None}
        if delta.reasoning:
            message["reasoning_content"] = delta.reasoning
        if delta.calls:
            message |= {"content": delta.content or None, "tool_calls": self._calls(delta)}
        return _choice(delta.index, self._logprobs(delta), delta.finish_reason, message=message)


@dataclass(frozen=True)
class CompletionForm(Form):
    ID_PREFIX = "cmpl-"
    OBJECT = CHUNK_OBJECT = "text_completion"

    spellings: list[bytes]
    has_logprobs: bool
    prompts: list[str]  # of each choice
    echo: bool

    def _token(self, token: int) -> str:
        try:
            return self.spellings[token].decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in self.spellings[token])

    def _top(self, scores: list[tuple[int, float]]) -> dict[str, float]:
        top: dict[str, float] = {}
        for token, logprob in scores:
            top.setdefault(self._token(token), max(_LEAST_LOGPROB, logprob))
        return top

    def _logprobs(self, delta: Delta) -> Json | None:
        if not self.has_logprobs:
            return None
        scored = delta.scored
        return {
            "tokens": [self._token(one.token) for one in scored],
            "token_logprobs": [max(_LEAST_LOGPROB, one.logprobs.chosen) for one in scored],
            "top_logprobs": [self._top([*top, (t, chosen)]) for t, _, (chosen, top) in scored],
            "text_offset": [len(self.prompts[delta.index]) + one.start for one in scored],
        }

    def opening(self, index: int) -> Json | None:
        return _choice(index, None, None, text=self.prompts[index]) if self.echo else None

    def chunks(self, delta: Delta) -> list[Json]:
        logprobs = self._logprobs(delta)
        return [_choice(delta.index, logprobs, delta.finish_reason, text=delta.content)]

    def whole(self, delta: Delta) -> Json:
        text = self.prompts[delta.index] + delta.content if self.echo else delta.content
        return _choice(delta.index, self._logprobs(delta), delta.finish_reason, text=text)
