"""Fills in a call's block tables and spans, and finds the pages that the call will write to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilecast.errors import InputError
from tilecast.ir import ops
from tilecast.ir.declared_state import TOKENS
from tilecast.ir.dtypes import I64, Array
from tilecast.ir.ops.paging import PAGE_SLOTS
from tilecast.ir.sizes import Symbol, evaluate
from tilecast.runtime.device_memory import DeviceMemory
from tilecast.runtime.kv_cache.pool import Page, PagePool
from tilecast.runtime.kv_cache.sequences import CachedSequence


@dataclass(frozen=True)
class DeclaredTable:
    """One block table of a function, with all that goes with it."""

    op: ops.BlockTable
    spans: ops.Spans | None  # None for state of fixed size
    layout: Mapping[str, Page]
    capacity: Symbol | None  # the count of pages in its pools, if any is used

    @property
    def window(self) -> int | None:
        return self.spans.window if isinstance(self.spans, ops.WindowSpans) else None

    @property
    def holds_tokens(self) -> bool:
        """The sequences' own, and not an encoder's."""
        return self.op.label == TOKENS or self.window is not None

    def batch(self, sizes: Mapping[Symbol, int]) -> int:
        return evaluate(self.op.shape[0], sizes)

    def lengths_after(
        self,
        sequences: Sequence[CachedSequence],
        counts: Sequence[int] | None,
        sizes: Mapping[Symbol, int],
    ) -> list[int]:
        """Checks the call. Without `counts` it is not ragged: each sequence fills every column.

        With empty `counts`, pasts may be short, but all new tokens are real.
        """
        if len(sequences) != (batch := self.batch(sizes)):
            raise InputError(f"the cache has {len(sequences)} sequences, and the input has {batch}")
        if self.spans is None:
            return [1] * batch
        past, added = self._columns(sizes)
        before = [sequence.lengths[self.op.label] for sequence in sequences]
        if odd := [it for it in before if it > past or (counts is None and it < past)]:
            problem = f"a sequence has {odd[0]} columns of {self.op.label!r} in the cache"
            raise InputError(problem, fix=f"the inputs are for {past}")
        if not counts or not self.holds_tokens:
            return [length + added for length in before]
        if len(counts) != batch or not all(0 <= count <= added for count in counts):
            raise InputError(f"counts is {[*counts]}", fix=f"give {batch} from 0 to {added}")
        return [length + count for length, count in zip(before, counts, strict=True)]

    def filled(
        self,
        pool: PagePool,
        memory: DeviceMemory,
        sequences: Sequence[CachedSequence],
        lengths: Sequence[int],
        sizes: Mapping[Symbol, int],
    ) -> dict[str, Array]:
        """The table and its spans by label, once each sequence owns the pages that it writes."""
        label, slots = self.op.label, PAGE_SLOTS if self.spans else 1
        before = [sequence.lengths[label] if self.spans else 0 for sequence in sequences]
        for sequence in sequences if self.window else ():
            sequence.free_hidden(label)
        writes = [
            (sequence.pages[label], entry - sequence.freed[label])
            for sequence, start, end in zip(sequences, before, lengths, strict=True)
            for entry in range(start // slots, -(-end // slots) if end > start else 0)
        ]
        new = sum(entry >= len(pages) or pool.is_shared(pages[entry]) for pages, entry in writes)
        pool.make_room(new, memory)
        for pages, entry in writes:
            if entry < len(pages):
                pages[entry] = pool.private(pages[entry])
            else:
                pages.append(pool.take())

        table = np.zeros([evaluate(size, sizes) for size in self.op.shape], I64)
        for row, sequence in zip(table, sequences, strict=True):
            held = sequence.pages[label]
            pages = (held[:1] * sequence.freed[label] + held)[: len(row)]
            row[: len(pages)] = pages
        if self.spans is None:
            return {label: table}
        past, _ = self._columns(sizes)
        spans = [(past - start, end) for start, end in zip(before, lengths, strict=True)]
        return {label: table, self.spans.label: np.array(spans, I64).reshape(-1, 2)}

    def _columns(self, sizes: Mapping[Symbol, int]) -> tuple[int, int]:
        """How many were there before the call, and how many it adds."""
        assert self.spans is not None
        added = evaluate(self.spans.added, sizes)
        return evaluate(self.spans.length, sizes) - added, added
