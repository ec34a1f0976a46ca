"""Paged state: the KV cache, and state of fixed size. The runtime fills these inputs itself.

Each tensor of state is a pool of pages, which all sequences share. A block table lists each
sequence's pages, and serves the pools of many layers.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from tilecast.ir.axes import AxisMap, layout
from tilecast.ir.dtypes import I64
from tilecast.ir.graph import Composite, TensorType, Value, require
from tilecast.ir.ops.assembly import Gather
from tilecast.ir.ops.pointwise import select
from tilecast.ir.ops.sources import Input, Iota, arange, position
from tilecast.ir.ops.state import Put, State
from tilecast.ir.ops.views import narrow
from tilecast.ir.sizes import Size

PAGE_SLOTS = 64  # tokens in a page of the KV cache: a whole number of any CPU's panels of keys


@dataclass(frozen=True)
class Pages(State):
    """A pool. Axis 0 counts pages, and a back end may lay out each page as it likes."""

    table: str  # the label of its block table


@dataclass(frozen=True)
class BlockTable(Input):
    """[batch, pages]. Unless `Spans` go with it, each sequence has one page of fixed-size state."""


@dataclass(frozen=True)
class Spans(Input):
    """[batch, 2]: the column of each sequence's first token, and how many it has after the call.

    A call sees `length` columns, of which it brings the last `added`. So a shorter past is as if
    padded on the left, and a sequence with fewer new tokens is as if padded on the right.
    """

    table: str
    length: Size
    added: Size


@dataclass(frozen=True)
class WindowSpans(Spans):
    """Of layers in which a token sees only the last `window` columns up to its own.

    The pages before those may be freed. Their columns then hold anything finite.
    """

    window: int


@dataclass(frozen=True)
class PagedAppend(Composite):
    """Write [batch, added, heads, size] to a KV cache, and give all `length` columns of it.

    It takes pages, rows, a block table and spans. Columns outside a sequence's span hold anything
    finite, so whatever reads them must mask them.
    """

    length: Size

    has_kernels = True

    def infer(self, *operands: TensorType) -> TensorType:
        pages, rows, table, spans = operands
        fits = rows.rank == 4 and pages.shape[1:] == (PAGE_SLOTS, *rows.shape[2:])
        require(fits and pages.dtype == rows.dtype, f"cannot append {rows} to the pages {pages}")
        batch = rows.shape[0]
        fits = table.rank == 2 and table.shape[0] == batch and spans.shape == (batch, 2)
        require(
            fits and table.dtype == spans.dtype == I64, f"{table} and {spans} do not fit {rows}"
        )
        return TensorType(rows.dtype, (batch, self.length, *rows.shape[2:]))

    def conditions(self, *operands: TensorType) -> Iterable[Size]:
        pages, rows, table, _ = operands
        room = table.shape[1] * PAGE_SLOTS - self.length
        return self.length - rows.shape[1], room, table.shape[1] - 1, pages.shape[0] - 1

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        pages, rows, table, spans = (operand.shape for operand in operands)
        heads, by_sequence = ("batch", None, "head", "column"), ("batch", None)
        shared = layout(pages, (None, *heads[1:]))
        tables = layout(table, by_sequence), layout(spans, by_sequence)
        return AxisMap((shared, layout(rows, heads), *tables), layout(result.shape, heads))

    def decompose(self, *operands: Value) -> Value:
        pages, rows, table, spans = operands
        written = Put()(pages, rows, *self.new_places(rows, table, spans))
        return read_pages(written, self.length, table, spans)

    def new_places(self, rows: Value, table: Value, spans: Value) -> tuple[Value, Value]:
        """The page and the slot of each new row. A row of padding has the page -1."""
        added, (first, count) = rows.shape[1], _span_of(spans)
        tokens = Iota((1, added), self.length - added + position(1))() - first
        page, slot = locate(table, tokens.maximum(0), PAGE_SLOTS)
        return select((tokens >= 0) & (tokens < count), page, -1), slot


def read_pages(pages: Value, length: Size, table: Value, spans: Value) -> Value:
    first, count = _span_of(spans)
    # The nearest token stands in outside the span: what was never written may be NaN.
    tokens = (arange(length, 1, 2) - first).minimum(count - 1).maximum(0)
    return Gather()(pages, *locate(table, tokens, PAGE_SLOTS))


def _span_of(spans: Value) -> tuple[Value, Value]:
    """The first columns and the counts, as [batch, 1]."""
    return narrow(spans, 1, 0, 1), narrow(spans, 1, 1, 1)


def locate(table: Value, tokens: Value, slots: Size) -> tuple[Value, Value]:
    """The page and the slot of [batch, count] positions, none of which is negative."""
    entry = tokens / slots
    return Gather()(table, arange(table.shape[0], 0, 2), entry), tokens - entry * slots
