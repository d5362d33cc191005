"""Holding a sequence to a grammar, with llguidance."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from ._errors import ApiError

Allowed = Callable[[int | None], NDArray[np.uint32]]

MAX_SCHEMA_VALUES = 5000
MAX_REFERENCES = 256
# llguidance follows references by recursion, as deep as those limits allow.
STACK_BYTES = 64 * 2**20

_LIMITS = LLParserLimits(verbose_errors=False)


def check_schema(schema: Any, param: str) -> None:
    waiting, values, references = [schema], 0, set()
    while waiting and values <= MAX_SCHEMA_VALUES:
        item, values = waiting.pop(), values + 1
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            waiting += item.values()
            if isinstance(reference := item.get("$ref"), str):
                references.add(reference)
    if values > MAX_SCHEMA_VALUES:
        fault = f"has more than {MAX_SCHEMA_VALUES} values"
    elif len(references) > MAX_REFERENCES:
        fault = f"has more than {MAX_REFERENCES} different $refs"
    elif not all(reference.startswith("#") for reference in references):
        fault = "has a $ref that does not begin with #, and nothing is fetched"
    else:
        return
    raise ApiError(f"a schema in {param} {fault}", param, "invalid_schema")


class _Tokens:
    """A vocabulary as llguidance takes it. It is called to tokenize what a grammar forces."""

    bos_token_id = None

    def __init__(self, tokenizer: Any, table: list[bytes], ends: list[int]) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = ends[0]
        self.special_token_ids = sorted({*ends, *(i for i, text in enumerate(table) if not text)})
        self.tokens = table.copy()
        for i in self.special_token_ids:
            self.tokens[i] = b"\xff<[%d]>" % i  # No text has that first byte.
        self._ids = {text: i for i, text in enumerate(self.tokens)}
        self._longest = max(map(len, self._ids))

    def __call__(self, text: bytes) -> list[int]:
        encoded = self._tokenizer(text.decode(errors="ignore"), add_special_tokens=False)
        ids: list[int] = [i for i in encoded["input_ids"] if i < len(self.tokens)]
        if b"".join(self.tokens[i] for i in ids) == text:
            return ids
        # The tokenizer has added a space, normalized the text, or found a special token in it.
        ids = []
        while text:
            lengths = range(min(len(text), self._longest), 0, -1)
            length = next((n for n in lengths if text[:n] in self._ids), 0)
            if not length:
                break
            ids.append(self._ids[text[:length]])
            text = text[length:]
        return ids


class Constraints:
    """`table` has the text of each token as the reply's reader will see it."""

    def __init__(self, tokenizer: Any, table: list[bytes], ends: list[int]) -> None:
        self._tokenizer = None
        if ends:
            tokens = TokenizerWrapper(_Tokens(tokenizer, table, ends))
            self._tokenizer = LLTokenizer(tokens, eos_token=ends)

    def compile(self, grammar: str, param: str, count: int) -> list[Allowed]:
        """A function for the `allowed` of each of `count` sequences."""
        if self._tokenizer is None:
            raise ApiError(f"{param} needs a model with a token that ends a reply", param)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
        matcher.compute_bitmask()
        _check(matcher, param)
        return [_allowed(matcher.deep_copy(), param) for _ in range(count)]


def _check(matcher: LLMatcher, param: str) -> None:
    if matcher.is_error():
        reason = matcher.get_error().strip().partition("\n")[0]
        raise ApiError(f"{param} cannot be enforced: {reason}", param, "invalid_schema")


def _allowed(matcher: LLMatcher, param: str) -> Allowed:
    def allowed(previous: int | None) -> NDArray[np.uint32]:
        if previous is not None:
            matcher.consume_token(previous)
        mask = matcher.compute_bitmask()
        _check(matcher, param)
        return np.frombuffer(mask, np.uint32)

    return allowed
