"""Keeps the KV cache of finished generations, for later prompts that begin in the same way."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tilecast.ir.dtypes import I64, Array
from tilecast.runtime.kv_cache.sequences import CachedSequence

_MOST_KEPT = 32


class Prefix(NamedTuple):
    tokens: Array
    sequence: CachedSequence

    @staticmethod
    def of(tokens: Sequence[int], sequence: CachedSequence) -> "Prefix":
        return Prefix(np.array(tokens[: sequence.length], I64), sequence)

    def usable_by(self, tokens: Array) -> int:
        """How many of its tokens a sequence that is to hold those can start from."""
        length = min(len(tokens), len(self.tokens))
        shared = int(np.append(tokens[:length] != self.tokens[:length], True).argmax())
        return shared if self.sequence.can_keep(shared) else 0

    def first(self, length: int) -> CachedSequence:
        """A new sequence that holds so many of its tokens."""
        sequence = self.sequence.fork()
        sequence.truncate(length)
        return sequence


class Prefixes:
    def __init__(self) -> None:
        self._kept: list[Prefix] = []  # the last used comes last

    @property
    def tokens(self) -> int:
        return sum(len(prefix.tokens) for prefix in self._kept)

    def start_for(self, tokens: Sequence[int], running: Iterable[Prefix]) -> CachedSequence | None:
        """A sequence that already holds as many of the tokens as any."""
        wanted, candidates = np.array(tokens, I64), [*self._kept, *running]
        usable = [prefix.usable_by(wanted) for prefix in candidates]
        if not any(usable):
            return None
        at = int(np.argmax(usable))
        if at < len(self._kept):
            self._kept.append(self._kept.pop(at))
        return candidates[at].first(usable[at])

    def keep(self, new: Prefix) -> None:
        """It takes the place of those that it goes on from, unless one holds all of it."""
        for at, old in enumerate(self._kept):
            if old.usable_by(new.tokens) == len(new.tokens):
                self._kept.append(self._kept.pop(at))
                new.sequence.clear()
                return
        for at, old in reversed([*enumerate(self._kept)]):
            if new.usable_by(old.tokens) == len(old.tokens):
                self._kept.pop(at).sequence.clear()
        self._kept.append(new)
        if len(self._kept) > _MOST_KEPT:
            self._kept.pop(0).sequence.clear()

    def trim(self, most_tokens: int) -> None:
        while self._kept and self.tokens > most_tokens:
            self._kept.pop(0).sequence.clear()
