"""Text to tokens and back, by the `tokenizers` library, as transformers had set it up."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import tokenizers

from tilecast.errors import InputError

Encoding: TypeAlias = tokenizers.Encoding

LONGEST_TEXT = 10_000_000  # characters
# What transformers takes out for a tokenizer with `clean_up_tokenization_spaces`.
_SPACED = " .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"


@dataclass(frozen=True)
class TokenizerSettings:
    definition: str  # as in tokenizer.json
    pad_id: int = 0
    special_tokens: dict[str, str] = field(default_factory=dict)  # by role, as in "eos_token"
    chat_templates: dict[str, str] = field(default_factory=dict)  # by name, as in "default"
    cleans_up_spaces: bool = False
    splits_special_tokens: bool = False
    truncation_side: str = "right"
    has_processor: bool = False  # whose chat templates take a message's content as a list of parts


class Tokenizer:
    def __init__(self, settings: TokenizerSettings) -> None:
        self.settings = settings
        self._backend = tokenizers.Tokenizer.from_str(settings.definition)
        self._backend.no_padding()
        self._backend.encode_special_tokens = settings.splits_special_tokens
        self._configuring = threading.Lock()  # truncation is a setting of the whole tokenizer

    def encode(
        self,
        text: str,
        pair: str | None = None,
        *,
        with_special_tokens: bool = True,
        cut_to: int | None = None,
        **truncation: Any,
    ) -> Encoding:
        """`truncation` says more of how to cut, as for the library's `enable_truncation`."""
        for part in (text,) if pair is None else (text, pair):
            require_text(part)
        with self._configuring:
            self._backend.no_truncation()
            if cut_to is None:
                return self._backend.encode(text, pair, add_special_tokens=with_special_tokens)
            is_long_pair = pair is not None and min(len(text), len(pair)) > cut_to
            parts = self._shortened(text, pair, cut_to) if is_long_pair and not truncation else None
            side = self.settings.truncation_side
            self._backend.enable_truncation(cut_to, direction=side, **truncation)
            if parts:
                encoding = self._backend.post_process(*parts, with_special_tokens)
            else:
                encoding = self._backend.encode(text, pair, add_special_tokens=with_special_tokens)
        return encoding if truncation else _without_overflow(encoding)

    def _shortened(self, text: str, pair: str | None, most: int) -> tuple[Encoding, Encoding]:
        """The library pairs all that it cuts from one with all from the other: gigabytes of it."""
        first = self._backend.encode(text, add_special_tokens=False)
        second = self._backend.encode("", pair, add_special_tokens=False)
        side = self.settings.truncation_side
        first.truncate(most + (len(first) > len(second)), direction=side)  # the longer stays so
        second.truncate(most, direction=side)
        return _without_overflow(first), _without_overflow(second)

    def decode(self, ids: Sequence[int], *, with_special_tokens: bool = False) -> str:
        return self.cleaned(self.spelled(ids, with_special_tokens=with_special_tokens))

    def spelled(self, ids: Sequence[int], *, with_special_tokens: bool = False) -> str:
        """Before any spaces are cleaned up."""
        return self._backend.decode(ids, skip_special_tokens=not with_special_tokens)

    def cleaned(self, text: str) -> str:
        if self.settings.cleans_up_spaces:
            for spaced in _SPACED:
                text = text.replace(spaced, spaced.strip())
        return text

    @property
    def unsettled(self) -> int:
        """How many characters at the end of a text the tokens after it may still change."""
        return max(map(len, _SPACED)) if self.settings.cleans_up_spaces else 0

    def token_of(self, id_: int) -> str | None:
        return self._backend.id_to_token(id_)


def _without_overflow(encoding: Encoding) -> Encoding:
    """An encoding keeps what was cut from it, but only by the last cut."""
    length = len(encoding)
    encoding.pad(length + 1)
    encoding.truncate(length)
    return encoding


def require_text(text: object, name: str = "text") -> None:
    if not isinstance(text, str):
        raise InputError(f"the {name} is {type(text).__name__}", fix="give a string")
    if len(text) > LONGEST_TEXT:
        raise InputError(f"the {name} has over {LONGEST_TEXT:,} characters")
    try:
        text.encode()
    except UnicodeEncodeError:  # bytes that are not UTF-8 reach Python as lone surrogates
        raise InputError(f"the {name} is not valid UTF-8") from None
