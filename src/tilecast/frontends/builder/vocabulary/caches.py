"""The user's own KV caches: [blocks, slots, heads, size], or [blocks, heads, slots, size].

A block table lists each sequence's blocks in order. Without one, block i holds all of sequence i.
"""

from tilecast.frontends.builder.cells import Cell
from tilecast.frontends.builder.vocabulary.attention import attended, in_reach, length_first
from tilecast.frontends.builder.vocabulary.definition import checked, integers, operation
from tilecast.ir import ops
from tilecast.ir.graph import Value, require
from tilecast.ir.ops.paging import locate
from tilecast.ir.sizes import Size


@operation
def write_cache(
    cache: Cell,
    values: Value,
    positions: Value,
    block_table: Value | None = None,
    heads_first: bool = False,
) -> Cell:
    """Store [batch, length, heads, size] in place, from each sequence's position on.

    The cache is [blocks, slots, heads, size]. With `heads_first`, heads are axis 1 of both.
    `block_table` is [batch, blocks of a sequence]; without it, block i holds sequence i. A sequence
    whose position is negative is left alone. Gives the cache back.
    """
    values = length_first(values, heads_first)
    first = _first_positions(positions, values)
    tokens = first + ops.arange(values.shape[1], 1, 2)
    pages = _Pages(cache, heads_first, block_table, values.shape[0])
    pages.write(values, *pages.locate(tokens, first >= 0))
    return cache


@operation
def write_slots(cache: Cell, values: Value, slots: Value, heads_first: bool = False) -> Cell:
    """Store [tokens, heads, size] in place, each token at block * slots of a block + offset.

    The cache is as for `write_cache`. A token whose slot is negative is dropped.
    """
    fits = values.rank == 3 and slots.shape == values.shape[:1]
    require(fits, "values must be [tokens, heads, size], and slots [tokens]")
    pages = _Pages(cache, heads_first)
    given = ops.with_rank(integers(slots, "slots"), 2).maximum(-1)
    slot = checked(given, -1, pages.blocks * pages.slots, "a slot of the cache")
    block = ops.select(slot < 0, -1, slot / pages.slots)
    pages.write(ops.with_rank(values, 4), block, slot - block * pages.slots)
    return cache


@operation
def cached_attention(
    query: Value,
    key_cache: Cell,
    value_cache: Cell,
    positions: Value,
    block_table: Value | None = None,
    mask: Value | None = None,
    scale: float | None = None,
    window: int | None = None,
    heads_first: bool = False,
) -> Value:
    """Causal `attention` of [batch, length, heads, size] to caches that `write_cache` has filled.

    Each sequence's first query stands at its position, so one step of decoding has a length of 1.
    No later slot or block is read. A sequence whose position is negative gives zeros. The mask
    broadcasts to [batch, heads, length, n], where n also bounds the positions.
    """
    query = length_first(query, heads_first)
    batch, length, *_ = query.shape
    require(key_cache.shape[:3] == value_cache.shape[:3], "the two caches differ in shape")
    keys, values = (_Pages(it, heads_first, block_table, batch) for it in (key_cache, value_cache))
    first = _first_positions(positions, query)
    is_active, last, seen = first >= 0, first + (length - 1), keys.capacity
    if mask is not None and mask.rank and mask.shape[-1] != 1:
        seen = mask.shape[-1]
    last = checked(ops.select(is_active, last, 0), 0, seen, "a position in the cache")
    # A hidden key still meets a weight of zero, and what was never written may be NaN.
    places = keys.locate(ops.arange(seen, 1, 2).minimum(last), is_active)

    first = ops.reshape(first, (batch, 1, 1, 1))
    tokens = ops.select(first >= 0, first + ops.arange(length, 0, 2), -1)
    keep = in_reach(tokens, ops.arange(seen, 1, 2), True, window)
    result = attended([query, keys.read(*places), values.read(*places)], mask, keep, scale)
    return length_first(ops.select(first >= 0, result, 0), heads_first)


def _first_positions(positions: Value, tokens: Value) -> Value:
    require(positions.shape == tokens.shape[:1], f"positions must be [{tokens.shape[0]}]")
    return ops.reshape(integers(positions, "positions"), (*positions.shape, 1))


class _Pages:
    """A cache, addressed by the block and the offset of each of [batch, length] tokens."""

    def __init__(
        self, cache: Cell, heads_first: bool, table: Value | None = None, batch: Size | None = None
    ) -> None:
        require(len(cache.shape) == 4 and 0 not in cache.shape, "a cache needs four axes of data")
        self.cache, self.heads_first, self.table = cache, heads_first, table
        self.blocks, second, third, self.size = cache.shape
        self.slots, self.heads = (third, second) if heads_first else (second, third)
        if table is None:
            require(batch in (None, self.blocks), f"with no table, the cache needs {batch} blocks")
        else:
            fits = table.rank == 2 and table.shape[0] == batch and table.shape[1] != 0
            require(fits, f"the block table must be [{batch}, blocks of a sequence]")
        self.capacity = self.slots * (1 if table is None else table.shape[1])

    def locate(self, tokens: Value, is_active: Value) -> tuple[Value, Value]:
        """The block is -1 for a sequence that is not active."""
        tokens = ops.select(is_active, tokens, 0)
        tokens = checked(tokens, 0, self.capacity, "a position in the cache")
        block, offset = ops.arange(tokens.shape[0], 0, 2), tokens
        if self.table is not None:
            entry, offset = locate(integers(self.table, "the block table"), tokens, self.slots)
            entry = ops.select(is_active, entry, 0)
            block = checked(entry, 0, self.blocks, "an entry of the block table")
        return ops.select(is_active, block, -1), offset

    def read(self, block: Value, offset: Value) -> Value:
        return self.cache.read(lambda it: ops.Gather()(it, *self._indices(block, offset)))

    def write(self, values: Value, block: Value, offset: Value) -> None:
        fits = values.shape[2:] == (self.heads, self.size)
        require(fits, f"the cache holds {self.heads} heads of size {self.size}")
        self.cache.write(values, *self._indices(block, offset))

    def _indices(self, block: Value, offset: Value) -> tuple[Value, ...]:
        if not self.heads_first:
            return block, offset
        block, offset = (ops.reshape(it, (*it.shape, 1)) for it in (block, offset))
        return block, ops.arange(self.heads), offset
