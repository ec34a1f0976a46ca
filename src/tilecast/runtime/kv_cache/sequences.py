"""Sequences in a KV cache. Each lists its pages, so forking or reordering them moves no data."""

from __future__ import annotations

from collections import defaultdict

from tilecast.errors import UnsupportedError
from tilecast.ir.declared_state import TOKENS
from tilecast.ir.ops.paging import PAGE_SLOTS
from tilecast.runtime.kv_cache.pool import PagePool


class KVCache:
    """The state of one model's sequences. It is the caller's, and serves one call at a time."""

    def __init__(self) -> None:
        self.pools: dict[str, PagePool] = {}  # by block table; the first call lays them out
        self.layout: str | None = None

    def sequence(self) -> CachedSequence:
        """A new one, with no tokens."""
        return CachedSequence(self)


class CachedSequence:
    def __init__(self, cache: KVCache) -> None:
        self.cache = cache
        self.pages: dict[str, list[int]] = defaultdict(list)  # both by block table
        self.lengths: dict[str, int] = defaultdict(int)

    @property
    def length(self) -> int:
        return self.lengths[TOKENS]

    @property
    def can_go_back(self) -> bool:
        """Whether it can be truncated, which recurrent state cannot."""
        return not any(pool.is_fixed_size for pool in self.cache.pools.values())

    def fork(self) -> CachedSequence:
        """A twin on the same pages. Whichever next writes to a page gets a copy of it."""
        twin = CachedSequence(self.cache)
        twin.lengths.update(self.lengths)
        for table, pages in self.pages.items():
            twin.pages[table] = list(pages)
            self.cache.pools[table].share(pages)
        return twin

    def truncate(self, length: int) -> None:
        """Keep at most so many tokens."""
        if length <= 0:
            self.clear()
        elif length < self.length:
            if not self.can_go_back:
                problem = "recurrent state cannot go back to an earlier token"
                raise UnsupportedError(problem, fix="fork the sequence before it goes on")
            pages, kept = self.pages[TOKENS], -(-length // PAGE_SLOTS)
            self.cache.pools[TOKENS].release(pages[kept:])
            del pages[kept:]
            self.lengths[TOKENS] = length

    def clear(self) -> None:
        """Give its pages back to the cache, for other sequences."""
        for table, pages in self.pages.items():
            self.cache.pools[table].release(pages)
        self.pages.clear()
        self.lengths.clear()
