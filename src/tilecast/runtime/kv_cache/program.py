"""A program that goes on from where each sequence's last call ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilecast.errors import InputError
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.ops.paging import PAGE_SLOTS
from tilecast.ir.ops.sources import label_of
from tilecast.ir.sizes import as_symbol, evaluate
from tilecast.runtime.kv_cache.pool import Page, PagePool
from tilecast.runtime.kv_cache.sequences import CachedSequence, KVCache
from tilecast.runtime.kv_cache.tables import DeclaredTable
from tilecast.runtime.program import Program
from tilecast.runtime.signature import BoundCall


@dataclass(slots=True)
class _Step(BoundCall):
    sequences: Sequence[CachedSequence]
    lengths: Mapping[str, Sequence[int]]  # by block table, once the call has succeeded


class StatefulProgram(Program):
    """Takes `sequences` of one `KVCache` besides the model's inputs: one for each row of the batch.

    With `counts`, the batch is ragged: so many of each row's new tokens are real, and pasts may
    differ in length. The inputs are then padded as `ops.Spans` says, and their mask hides that.
    """

    @property
    def bytes_per_token(self) -> int:
        """In the KV cache, before any window frees them."""
        tables = (table for table in self._tables if table.holds_tokens)
        return sum(page.nbytes for table in tables for page in table.layout.values()) // PAGE_SLOTS

    @cached_property
    def _tables(self) -> list[DeclaredTable]:
        return [*_tables_in([value.op for value in self._executable.graph.inputs])]

    @cached_property
    def _layout(self) -> str:
        return repr([(table.op.label, sorted(table.layout.items())) for table in self._tables])

    @cached_property
    def _state_labels(self) -> list[str]:
        return [*map(label_of, self._executable.graph.inputs[len(self._signature.tensors) :])]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundCall:
        inputs = dict(kwargs)
        sequences, counts = inputs.pop("sequences", None), inputs.pop("counts", None)
        counts = None if counts is None else [*map(int, counts)]
        call = super()._bind(args, inputs)
        sizes = dict(call.sizes)
        if sequences is None:  # as to profile it: whatever past the inputs imply is left out
            cache, counts = KVCache(), counts or []
            sequences = [cache.sequence() for _ in range(self._tables[0].batch(sizes))]
        lengths = {it.op.label: it.lengths_after(sequences, counts, sizes) for it in self._tables}
        pools = self._cache_of(sequences).pools

        state: dict[str, Array] = {}
        for table in self._tables:
            pool, memory = pools[table.op.label], self._executable.memory
            state |= table.filled(pool, memory, sequences, lengths[table.op.label], sizes)
            state |= pool.tensors
            if table.capacity:
                sizes[table.capacity] = pool.capacity
        arrays = [*call.arrays, *(state[label] for label in self._state_labels)]
        return _Step(arrays, tuple(sizes.items()), call.from_torch, sequences, lengths)

    def _run(self, call: BoundCall) -> Any:
        assert isinstance(call, _Step)
        result = super()._run(call)
        for table, lengths in call.lengths.items():
            for sequence, length in zip(call.sequences, lengths, strict=True):
                sequence.lengths[table] = length
        return result

    def _cache_of(self, sequences: Sequence[CachedSequence]) -> KVCache:
        """Programs can share a cache only if they lay out its pages alike."""
        cache, *others = {sequence.cache for sequence in sequences}
        if others or len(set(sequences)) < len(sequences):
            raise InputError("the sequences of a call must be different ones of one cache")
        if cache.layout != self._layout:
            if any(pool.pages_in_use for pool in cache.pools.values()):
                problem = (
                    "the cache was filled under other settings, or before the model was changed"
                )
                raise InputError(problem, fix="start with an empty one")
            cache.layout = self._layout
            cache.pools = {it.op.label: PagePool(it.layout, not it.spans) for it in self._tables}
            cache.windows = {it.op.label: it.window for it in self._tables if it.window}
        return cache


def _tables_in(inputs: Sequence[object]) -> Iterator[DeclaredTable]:
    spans = {op.table: op for op in inputs if isinstance(op, ops.Spans)}
    for table in (op for op in inputs if isinstance(op, ops.BlockTable)):
        pools = [op for op in inputs if isinstance(op, ops.Pages) and op.table == table.label]
        layout = {
            op.label: Page(op.dtype, tuple(evaluate(size, {}) for size in op.shape[1:]))
            for op in pools
        }
        capacity = as_symbol(pools[0].shape[0]) if pools else None
        yield DeclaredTable(table, spans.get(table.label), layout, capacity)
