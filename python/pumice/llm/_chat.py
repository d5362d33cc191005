"""A conversation, as text."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ._model import LanguageModel


def pieces(tokenizer: Any, context: list[int], tokens: Iterable[int]) -> Iterator[str]:
    """The text of tokens as they come. A token's text depends on those before it, and a character
    may take several."""

    def text(ids: list[int]) -> str:
        return str(
            tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    shown: list[int] = context[-4:]
    waiting: list[int] = []
    for token in tokens:
        waiting.append(token)
        piece = text(shown + waiting)[len(text(shown)) :]
        if piece and not piece.endswith("\N{REPLACEMENT CHARACTER}"):
            yield piece
            shown, waiting = waiting, []
    yield text(shown + waiting)[len(text(shown)) :]


@dataclass
class Pace:
    """Of one reply."""

    prompt_tokens: int = 0
    prompt_seconds: float = 0
    tokens: int = 0
    seconds: float = 0  # after the first token

    def __str__(self) -> str:
        rate = f", {(self.tokens - 1) / self.seconds:.1f} tokens/s" if self.tokens > 1 else ""
        return (
            f"{self.tokens} tokens{rate}; "
            f"{self.prompt_tokens} new prompt tokens in {self.prompt_seconds:.2f} s"
        )


class Chat:
    """A model without a chat template continues each message as plain text."""

    def __init__(self, model: LanguageModel, system: str | None, **generation: Any) -> None:
        self._model = model
        self._generation = generation
        self._opening = [{"role": "system", "content": system}] if system else []
        self._turns: list[dict[str, str]] = []
        self.pace = Pace()

    def clear(self) -> None:
        self._turns = []

    def _prompt(self, turn: dict[str, str]) -> list[int]:
        tokenizer = self._model.tokenizer
        if not tokenizer.chat_template:
            return list(tokenizer.encode(turn["content"]))
        return list(
            tokenizer.apply_chat_template(
                [*self._opening, *self._turns, turn], add_generation_prompt=True, return_dict=False
            )
        )

    def _timed(self, tokens: Iterator[int]) -> Iterator[int]:
        pace = self.pace = Pace()
        computed = self._model.tokens_computed
        start = time.perf_counter()
        for token in tokens:
            pace.tokens += 1
            if pace.tokens == 1:
                pace.prompt_seconds = time.perf_counter() - start
                # The step of this token is under way already, unless it is the only one.
                ahead = self._generation["max_new_tokens"] > 1
                pace.prompt_tokens = self._model.tokens_computed - computed - ahead
            pace.seconds = time.perf_counter() - start - pace.prompt_seconds
            yield token

    def reply(self, message: str) -> Iterator[str]:
        """What has been said stays in the conversation, even if the reply is cut short."""
        model = self._model
        turn = {"role": "user", "content": message}
        prompt = self._prompt(turn)
        ends = {*model.stop_ids, model.tokenizer.eos_token_id} - {None}
        stop_ids = [end for end in ends if end < model.vocabulary_size]
        tokens = model.generate(prompt, stop_ids=stop_ids, **self._generation)
        answer = {"role": "assistant", "content": ""}
        self._turns += [turn, answer]
        for piece in pieces(model.tokenizer, prompt, self._timed(tokens)):
            answer["content"] += piece
            yield piece
