"""Sequences in a KV cache. Each lists its pages, so forking or reordering them moves no data."""

from __future__ import annotations

from collections import defaultdict

from tilecast.errors import UnsupportedError
from tilecast.ir.declared_state import TOKENS
from tilecast.ir.ops.paging import PAGE_SLOTS
from tilecast.runtime.kv_cache.pool import PagePool

# Tokens from before the last call, as when an assistant's guesses are dropped. With a page of
# them, the first page that a sequence keeps is full, and so can stand in for those that it freed.
_MAY_GO_BACK = PAGE_SLOTS


class KVCache:
    """The state of one model's sequences. It is the caller's, and serves one call at a time."""

    def __init__(self) -> None:
        self.pools: dict[str, PagePool] = {}  # by block table; the first call lays them out
        self.windows: dict[str, int] = {}  # of the tables whose tokens see only so many columns
        self.layout: str | None = None

    def sequence(self) -> CachedSequence:
        """A new one, with no tokens."""
        return CachedSequence(self)


class CachedSequence:
    def __init__(self, cache: KVCache) -> None:
        self.cache = cache
        self.pages: dict[str, list[int]] = defaultdict(list)  # all three by block table
        self.lengths: dict[str, int] = defaultdict(int)
        self.freed: dict[str, int] = defaultdict(int)  # pages before its first, which a window hid

    @property
    def length(self) -> int:
        return self.lengths[TOKENS]

    @property
    def can_go_back(self) -> bool:
        """Whether its last call can be undone, which recurrent state does not allow."""
        return not any(pool.is_fixed_size for pool in self.cache.pools.values())

    def can_keep(self, length: int) -> bool:
        """Whether it can be truncated to so many tokens."""
        windows = self.cache.windows.items()
        has_all = all(self.freed[table] <= _pages_hidden(length, it) for table, it in windows)
        return not 0 < length < self.length or (self.can_go_back and has_all)

    def free_hidden(self, table: str) -> None:
        """Give back the pages that no later token sees, even after a few are taken back."""
        hidden = _pages_hidden(self.lengths[table] - _MAY_GO_BACK, self.cache.windows[table])
        if (count := hidden - self.freed[table]) > 0:
            self.cache.pools[table].release(self.pages[table][:count])
            del self.pages[table][:count]
            self.freed[table] = hidden

    def fork(self) -> CachedSequence:
        """A twin on the same pages. Whichever next writes to a page gets a copy of it."""
        twin = CachedSequence(self.cache)
        twin.lengths.update(self.lengths)
        twin.freed.update(self.freed)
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
            if not self.can_keep(length):
                problem = f"a sliding window has freed keys that token {length} would see"
                raise UnsupportedError(problem, fix="copy the cache before it goes on")
            for table in (TOKENS, *self.cache.windows):
                pages, kept = self.pages[table], -(-length // PAGE_SLOTS) - self.freed[table]
                self.cache.pools[table].release(pages[kept:])
                del pages[kept:]
                self.lengths[table] = length

    def clear(self) -> None:
        """Give its pages back to the cache, for other sequences."""
        for table, pages in self.pages.items():
            self.cache.pools[table].release(pages)
        self.pages.clear()
        self.lengths.clear()
        self.freed.clear()


def _pages_hidden(position: int, window: int) -> int:
    """How many whole pages lie before all that the token at that position sees."""
    return max(position - window + 1, 0) // PAGE_SLOTS
