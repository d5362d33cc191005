"""The bytes of tokens, and finding strings in a text that comes in pieces."""

import re
from collections.abc import Iterable
from typing import Any

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level vocabularies write printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def _bytes_of(token: str, decoded: str) -> bytes:
    if "\N{REPLACEMENT CHARACTER}" in decoded:  # It has part of a character.
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        if all(character in _BYTE_OF for character in token):
            return bytes(_BYTE_OF[character] for character in token)
    return decoded.encode()


class Vocabulary:
    """`spellings` has what each token adds to a text. `table` leaves out the special ones."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        def decode(texts: list[list[int]]) -> list[str]:
            if backend := getattr(tokenizer, "backend_tokenizer", None):
                return list(backend.decode_batch(texts, skip_special_tokens=False))
            return list(tokenizer.batch_decode(texts, clean_up_tokenization_spaces=False))

        tokens = {i: token for token, i in tokenizer.get_vocab().items() if i < size}
        # Decoders treat the first token of a text differently, so each comes after another.
        first = next((i for i, text in tokens.items() if text.isascii() and text.isalpha()), 0)
        start = len(decode([[first]])[0])
        self.spellings = [b""] * size
        for i, text in zip(tokens, decode([[first, i] for i in tokens]), strict=True):
            self.spellings[i] = _bytes_of(tokens[i], text[start:])
        self.longest = max(map(len, self.spellings))
        spaced = next((i for i, text in enumerate(self.spellings) if text[:1] == b" "), None)
        self.drops_first_space = spaced is not None and (
            decode([[spaced]])[0] != self.spellings[spaced].decode(errors="replace")
        )
        added = tokenizer.added_tokens_decoder.items()
        self._special = {i: token.content for i, token in added if token.special and i < size}
        self.table = self.table_with("")

    def table_with(self, markup: str) -> list[bytes]:
        """A table that also shows the special tokens which `markup` has."""
        table = self.spellings.copy()
        for i, text in self._special.items():
            table[i] = text.encode() if text in markup else b""
        return table


class Scanner:
    """Passes text on until one of some strings comes. It holds back what may be their start."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._strings = [string for string in strings if string]
        self._firsts = {string[0] for string in self._strings}
        self.held = ""

    def feed(self, text: str) -> tuple[str, str | None]:
        """The text before the string, and once that has come, the rest from its start."""
        if not self.held and self._firsts.isdisjoint(text):
            return text, None
        text, self.held = self.held + text, ""
        if found := [at for string in self._strings if (at := text.find(string)) >= 0]:
            return text[: min(found)], text[min(found) :]
        for at, character in enumerate(text):
            if character in self._firsts and any(s.startswith(text[at:]) for s in self._strings):
                self.held = text[at:]
                return text[:at], None
        return text, None

    def flush(self) -> str:
        held, self.held = self.held, ""
        return held
