"""Log-probabilities, in the two forms of OpenAI's routes."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from tilecast.pipelines.generation.job import Logprob
from tilecast.pipelines.tokenizer import Tokenizer

_LEAST = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks
_RAW_BYTE = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's
# A byte-level vocabulary writes these bytes as themselves, and the others as letters from U+0100.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + at): byte for at, byte in enumerate(sorted({*range(0x100)} - {*_PRINTABLE}))
}


class Spellings:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._known = tokenizer, dict[int, bytes]()

    def for_chat(self, logprobs: Sequence[Logprob]) -> dict[str, Any]:
        def entry(token: int, logprob: float) -> dict[str, Any]:
            spelled = {"token": self._text(token), "bytes": [*self.bytes_of(token)]}
            return spelled | {"logprob": max(logprob, _LEAST)}

        content = [
            entry(token, logprob) | {"top_logprobs": [entry(*other) for other in likeliest]}
            for token, logprob, likeliest in logprobs
        ]
        return {"content": content, "refusal": None}

    def for_completion(
        self, logprobs: Sequence[Logprob], offset: int, first: int | None = None
    ) -> tuple[dict[str, Any], int]:
        """Also gives the offset after them. A prompt's `first` token has no log-probability.

        The token that was chosen is always among `top_logprobs`.
        """
        unscored = [] if first is None else [first]
        tokens, blanks = [*unscored, *(entry.token for entry in logprobs)], [None] * len(unscored)
        *offsets, end = accumulate(map(self.characters, tokens), initial=offset)
        tops = (
            {self._text(one): max(log, _LEAST) for one, log in (*likeliest, (token, logprob))}
            for token, logprob, likeliest in logprobs
        )
        return {
            "tokens": [*map(self._text, tokens)],
            "token_logprobs": [*blanks, *(max(entry.logprob, _LEAST) for entry in logprobs)],
            "top_logprobs": [*blanks, *tops],
            "text_offset": [max(at, 0) for at in offsets],  # a text lacks the token that opens it
        }, end

    def bytes_of(self, token: int) -> bytes:
        if token not in self._known:
            self._known[token] = self._spelled(token)
        return self._known[token]

    def characters(self, token: int) -> int:
        """How many begin in it."""
        return sum(byte & 0xC0 != 0x80 for byte in self.bytes_of(token))

    def _text(self, token: int) -> str:
        return self.bytes_of(token).decode(errors="backslashreplace")

    def _spelled(self, token: int) -> bytes:
        """As in the middle of a text, since a decoder may drop the first token's space."""
        once, twice = (
            self._tokenizer.spelled([token] * count, with_special_tokens=True) for count in (1, 2)
        )
        name = self._tokenizer.token_of(token) or ""
        if "\N{REPLACEMENT CHARACTER}" in once:  # it is a part of a character
            if raw := _RAW_BYTE.fullmatch(name):
                return bytes.fromhex(raw[1])
            if {*name} <= _BYTES.keys():
                return bytes(_BYTES[letter] for letter in name)
        return twice[len(once) :].encode()
