"""From messages to tokens, so that only the chat template can write a control token."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._core import Error

# Unicode keeps these noncharacters for a program's own use.
_STAND_INS = [chr(code) for code in range(0xFDD0, 0xFDF0)]
_QUOTED_STAND_IN = re.compile(r"\\u(fd[de][0-9a-f])")
_BRACKETS = "<["
_MARKUP = re.compile(r"[<\[].*[>\]]")
# Some vocabularies have these as added tokens, for ordinary text.
_HTML = re.compile(
    r"</?(a|b|blockquote|body|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|s|span|strong"
    r"|sub|sup|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)


class TemplateError(Error):
    """The chat template failed on a conversation."""


@dataclass(frozen=True)
class Rendering:
    text: str
    guarded: str  # with stand-ins where a message could begin a control token


def _any_of(texts: list[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class Prompter:
    """A conversation is rendered as it is, and again with stand-ins for the characters with which
    its texts could begin a control token. If both have the same control tokens, all are the
    template's. Otherwise the second goes to a copy of the tokenizer, which puts the characters
    back after it has looked for control tokens.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        templates = tokenizer.chat_template or ""
        self.template = templates if isinstance(templates, str) else "".join(templates.values())
        self.controls: dict[str, int] = {
            token.content: number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special or self._is_control(token.content)
        }
        self._control = re.compile(_any_of(list(self.controls)))
        # Any character that the vocabulary lacks becomes the unknown token.
        self._control_ids = set(self.controls.values()) - {tokenizer.unk_token_id}
        firsts = sorted({text[0] for text in self.controls})
        self._stand_ins = dict(zip(firsts, _STAND_INS, strict=False))
        self._brackets = [first for first in _BRACKETS if first in self._stand_ins]
        others = [text for text in self.controls if text[0] not in self._brackets]
        self._other_start = re.compile(f"(?={_any_of(others)}).", re.DOTALL) if others else None

    def _is_control(self, text: str) -> bool:
        if text in self.template and not re.fullmatch(r"[\w\s]*|.", text):
            return True
        return bool(_MARKUP.fullmatch(text)) and not _HTML.fullmatch(text)

    def _guard(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._guard(key): self._guard(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._guard(item) for item in value]
        if not isinstance(value, str):
            return value
        if self._other_start:
            value = self._other_start.sub(lambda m: self._stand_ins.get(m[0], "\ufffd"), value)
        # Every bracket, since a template may join texts or cut something out of one.
        for bracket in self._brackets:
            value = value.replace(bracket, self._stand_ins[bracket])
        return value

    def apply_template(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        """`transformers` runs it in Jinja's sandbox."""
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **variables))
        except Exception as cause:
            reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
            raise TemplateError(f"the chat template refused the messages: {reason}") from None

    def render(self, messages: list[dict[str, Any]], **variables: Any) -> Rendering:
        """The conversation, up to where the assistant's reply begins."""
        text = self.apply_template(messages, add_generation_prompt=True, **variables)
        safe_messages, safe_variables = self._guard(messages), self._guard(variables)
        if (safe_messages, safe_variables) == (messages, variables):
            return Rendering(text, text)
        guarded = self.apply_template(safe_messages, add_generation_prompt=True, **safe_variables)
        return Rendering(text, _QUOTED_STAND_IN.sub(lambda m: chr(int(m[1], 16)), guarded))

    def encode(self, rendering: Rendering) -> list[int]:
        wanted = self._control.findall(rendering.guarded)
        most = sum(self.controls[text] in self._control_ids for text in wanted)
        if self._control.findall(rendering.text) == wanted:
            ids = self.encode_raw(rendering.text, framed=False)
            # A normalizer can make a control token out of other characters.
            if self._count_controls(ids) <= most:
                return ids
        if self.guarded_tokenizer is not None:
            encode = self.guarded_tokenizer.encode_batch_fast
            ids = encode([rendering.guarded], add_special_tokens=False)[0].ids
            if self._count_controls(ids) <= most:
                return list(ids)
        raise Error("a message spells a control token, which this tokenizer cannot keep as text")

    def encode_plain(self, text: str) -> list[int]:
        """A text without a template, and with the tokenizer's own start and end."""
        framed, bare = self.encode_raw(text), self.encode_raw(text, framed=False)
        start = next(i for i in range(len(framed) + 1) if framed[i : i + len(bare)] == bare)
        framed[start : start + len(bare)] = self.encode(Rendering(text, self._guard(text)))
        return framed

    def encode_raw(self, text: str, framed: bool = True) -> list[int]:
        """Control tokens in the text count as such."""
        return list(self.tokenizer(text, add_special_tokens=framed, verbose=False)["input_ids"])

    def _count_controls(self, ids: list[int]) -> int:
        return sum(map(self._control_ids.__contains__, ids))

    @cached_property
    def guarded_tokenizer(self) -> Any:
        """None if the tokenizer is not one of the library `tokenizers`."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is None:
            return None
        parts = json.loads(backend.to_str())
        for token in parts["added_tokens"]:
            if token["content"] in self.controls:
                token["normalized"] = False
        steps = [
            {"type": "Replace", "pattern": {"String": stand_in}, "content": character}
            for character, stand_in in self._stand_ins.items()
        ]
        steps += filter(None, [parts["normalizer"]])
        normalizer = {"type": "Sequence", "normalizers": steps}
        parts |= {"normalizer": normalizer, "truncation": None, "padding": None}
        return type(backend).from_str(json.dumps(parts))


def end_ids(model: Any) -> list[int]:
    """The tokens that end a reply: those of the model, and that of its tokenizer."""
    ends = {*model.stop_ids, model.tokenizer.eos_token_id} - {None}
    return sorted(end for end in ends if end < model.vocabulary_size)
