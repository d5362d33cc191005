"""A conversation, as text."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from . import LanguageModel, TokenStream
from ._prompts import Prompter, end_ids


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
    """A model without a chat template continues each message as plain text.

    `notify` is told when turns are forgotten.
    """

    def __init__(
        self,
        model: LanguageModel,
        system: str | None,
        notify: Callable[[str], None],
        max_new_tokens: int,
        **sampling: Any,
    ) -> None:
        self._model = model
        self._prompter = Prompter(model.tokenizer)
        self._notify = notify
        self._max_new_tokens = max_new_tokens
        self._sampling = sampling
        self._opening = [{"role": "system", "content": system}] if system else []
        self._messages: list[dict[str, str]] = []  # the user's and the assistant's in turn
        self.pace = Pace()

    def clear(self) -> None:
        self._messages = []

    def _prompt(self, asked: dict[str, str]) -> tuple[list[int], int]:
        """The tokens, and how many of the oldest turns they leave out to make room for a reply."""
        prompter, length = self._prompter, self._model.max_length
        if not prompter.template:
            return prompter.encode_plain(asked["content"]), 0
        most = length - max(1, min(self._max_new_tokens, length // 4))
        for dropped in range(len(self._messages) // 2 + 1):
            messages = [*self._opening, *self._messages[2 * dropped :], asked]
            prompt = prompter.encode(prompter.render(messages))
            if len(prompt) <= most:
                break
        return prompt, dropped

    def _timed(self, tokens: TokenStream, prompt_length: int) -> Iterator[int]:
        pace = self.pace
        start = time.perf_counter()
        for token in tokens:
            pace.tokens += 1
            if pace.tokens == 1:
                pace.prompt_seconds = time.perf_counter() - start
                pace.prompt_tokens = prompt_length - tokens.cached_tokens
            pace.seconds = time.perf_counter() - start - pace.prompt_seconds
            yield token

    def reply(self, message: str) -> Iterator[str]:
        """What has been said stays in the conversation, even if the reply is cut short. A message
        that is too long on its own is an error, and changes nothing."""
        model, self.pace = self._model, Pace()
        asked = {"role": "user", "content": message}
        prompt, dropped = self._prompt(asked)
        tokens = model.generate(
            prompt, self._max_new_tokens, stop_ids=end_ids(model), **self._sampling
        )
        if dropped:
            turns = "turn" if dropped == 1 else f"{dropped} turns"
            self._notify(f"dropped the oldest {turns} to fit {model.max_length} tokens")
        answer = {"role": "assistant", "content": ""}
        self._messages = [*self._messages[2 * dropped :], asked, answer]
        with closing(tokens):
            for piece in pieces(model.tokenizer, prompt, self._timed(tokens, len(prompt))):
                answer["content"] += piece
                yield piece
