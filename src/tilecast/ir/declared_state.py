"""How a front end declares the state that a function keeps for each sequence between calls."""

from tilecast.ir import ops
from tilecast.ir.dtypes import I64, DType
from tilecast.ir.graph import Value
from tilecast.ir.ops.paging import PAGE_SLOTS
from tilecast.ir.ops.sources import label_of
from tilecast.ir.sizes import Shape, Size, ceildiv, symbol

TOKENS = "tokens"  # the block table of the sequences' own tokens, whose count may differ in a call


class _Declarations:
    """Pools on one block table. `inputs` must follow the function's own, and `pools` come last."""

    def __init__(self, label: str, batch: Size, pages_of_a_sequence: Size) -> None:
        self.label, self._table = label, ops.BlockTable(label, I64, (batch, pages_of_a_sequence))()
        self.inputs: list[Value] = [self._table]
        self.pools: list[Value] = []

    def _pool(self, dtype: DType, page: Shape) -> Value:
        shape = symbol(f"{self.label}_pages", 1), *page
        label = f"{self.label}[{len(self.pools)}]"
        self.pools.append(ops.Pages(label, dtype, shape, self.label)())
        return self.pools[-1]


class KVState(_Declarations):
    """State that grows by `added` of its `length` columns in each call."""

    def __init__(
        self, label: str, batch: Size, length: Size, added: Size, window: int | None = None
    ) -> None:
        """With a `window`, it holds the sequences' own tokens, of which a mask hides the older."""
        super().__init__(label, batch, ceildiv(length, PAGE_SLOTS))
        fields = f"{label}.spans", I64, (batch, 2), label, length, added
        self._spans = (ops.WindowSpans(*fields, window) if window else ops.Spans(*fields))()
        self._append = ops.PagedAppend(length)
        self.inputs.append(self._spans)
        self.sizes = batch, length, added

    def real_counts(self) -> Value:
        """[batch]: how many of each sequence's added columns are no padding."""
        batch, length, added = self.sizes
        return ops.reshape(ops.reduce("add", self._spans, [1]), (batch,)) - (length - added)

    def appended(self, rows: Value) -> Value:
        """Keep [batch, added, heads, size] in a pool of their own, and give all columns so far."""
        pool = self._pool(rows.dtype, (PAGE_SLOTS, *rows.shape[2:]))
        return self._append(pool, rows, self._table, self._spans)


class FixedState(_Declarations):
    """State of one size for each sequence, as of a recurrent layer. It starts as zeros."""

    def __init__(self, label: str, batch: Size) -> None:
        super().__init__(label, batch, 1)
        self._page = ops.reshape(self._table, (batch,))
        self.writes: list[Value] = []  # effects of the function

    def read(self, dtype: DType, shape: Shape) -> Value:
        """[batch, *shape] from a pool of its own, as the last call left it."""
        return ops.Gather()(self._pool(dtype, shape), self._page)

    def write(self, old: Value, new: Value) -> None:
        """Keep `new` for the next call, in the place of what `read` gave."""
        pool = old.operands[0]
        assert pool in self.pools, f"{label_of(pool)} is another's state"
        self.writes.append(ops.Put()(pool, new, self._page))
