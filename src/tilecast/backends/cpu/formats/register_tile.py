"""The block of sums that a microkernel keeps in registers, and the loops that fill it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from itertools import product
from typing import NamedTuple, TypeAlias

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.lang.code import Code, Variable
from tilecast.backends.cpu.lang.dot_products import as_words
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Like, Vec, fma
from tilecast.ir.dtypes import F32, I32, U8, DType

_STREAMING_DISTANCE = 4096  # bytes: the next page, where the CPU's own prefetcher does not look
_NEAR_DISTANCE = 512  # with several streams, which that prefetcher keeps going by itself

Sums: TypeAlias = dict[tuple[int, int], Variable]  # by row and first column
PanelRow: TypeAlias = dict[int, Vec]  # by first column
# Reads the panel for one step, given as the loop's counter and an offset in the unrolled loop.
RowReader: TypeAlias = Callable[[Vec, int], PanelRow]
MultiplyAdd: TypeAlias = Callable[[Vec, Vec, Vec], Vec]  # total + a * b, from a, b and total


class Start(IntEnum):
    """What becomes of the sums that a microkernel finds in place."""

    AFRESH = 0
    ADD = 1  # its own are added to them at the end, so that rounding does not pile up
    CARRY_ON = 2  # it adds each product to them, as if it had made them; not for quantised rows


class TileArguments(NamedTuple):
    """The parameters of every microkernel, each a 64-bit word. `multiply_tile` explains them."""

    rows: Vec
    depth: Vec
    a: Vec
    a_stride: Vec
    b: Vec
    c: Vec
    c_stride: Vec
    start: Vec
    ahead: Vec
    ahead_count: Vec
    b_apart: Vec
    c_apart: Vec


class RegisterTile:
    """Emits c = a @ panel for a fixed number of rows. A format's `multiply` puts it together."""

    def __init__(
        self,
        k: Code,
        *,
        rows: int,
        width: int,
        panels: int,
        row_dtype: DType,
        panel_dtype: DType,
        multiply_add: MultiplyAdd,
        unroll: int,
        is_short: bool,
    ) -> None:
        """A tile `is_short` if it has fewer rows than its microkernel can take.

        Its `columns` count on through several `panels`, which `load` and `stream` find.
        """
        given = TileArguments(*k.parameters)
        self.k, self.width, self.lanes = k, width, k.target.lanes
        self.rows, self.columns = range(rows), range(0, panels * width, self.lanes)
        self._depth, self._start, self._row_dtype = given.depth, given.start, row_dtype
        self.multiply_add, self.unroll, self._is_short = multiply_add, unroll, is_short
        self._a = [Ptr.at(given.a, row_dtype) + row * given.a_stride for row in range(rows)]
        self.panel = Ptr.at(given.b, panel_dtype)
        self._offsets = [given.b_apart * (panel * panel_dtype.itemsize) for panel in range(panels)]
        c = [Ptr.at(given.c, F32) + given.c_apart * panel for panel in range(panels)]
        self._c = {
            (row, column): c[column // width] + row * given.c_stride + column % width
            for row, column in product(range(rows), self.columns)
        }
        size, turns = given.ahead_count * panel_dtype.itemsize, (given.depth // unroll).maximum(1)
        self._ahead, self._ahead_end = k.variable(given.ahead), given.ahead + size
        pace = (size // turns + CACHE_LINE - 1) & -CACHE_LINE  # bytes for each turn of the loop
        self._pace = pace.minimum(2 * width * unroll).maximum(CACHE_LINE)

    def sum_floats(self, read_row: RowReader) -> None:
        """The whole microkernel, for left rows of float32."""
        sums, unrolled = self._zeros(), self._depth & -self.unroll
        with self.k.when(self._start.equals(Start.CARRY_ON)):
            for cell, total in sums.items():
                total.value = self._c[cell].load(self.lanes)
        self.add_products(sums, self.k.constant(0), unrolled, read_row)
        self.add_products(sums, unrolled, self._depth, read_row, unroll=1)
        with self.k.when(self._start.equals(Start.ADD)):
            for cell, total in sums.items():
                total.value += self._c[cell].load(self.lanes)
        for cell, total in sums.items():
            self._c[cell].store(total.value)

    @contextmanager
    def integer_blocks(self, block_words: int) -> Iterator[tuple[Sums, Vec, Vec]]:
        """As `blocks`, for rows with no scales: the sums go on from block to block, as int32."""
        sums, places = self._zeros(), {cell: at.viewed_as(I32) for cell, at in self._c.items()}
        with self.k.when(self._start.differs(Start.AFRESH)):
            for cell, total in sums.items():
                total.value = places[cell].load(self.lanes)
        with self.k.loop(0, self._depth, block_words) as start:
            yield sums, start, self._depth.minimum(start + block_words)
        for cell, total in sums.items():
            places[cell].store(total.value)

    @contextmanager
    def blocks(self, block_words: int) -> Iterator[tuple[Sums, Vec, Vec]]:
        """Loop over the blocks of quantised rows: zero sums, the scale's step, and the end."""
        with self.k.loop(0, self._depth, block_words) as start:
            yield self._zeros(), start, self._depth.minimum(start + block_words)

    @contextmanager
    def turns(self, start: Vec, stop: Vec, steps: int | None = None) -> Iterator[Vec]:
        """The unrolled loop, which prefetches as it goes."""
        with self.k.loop(start, stop, steps or self.unroll) as step:
            self._prefetch()
            yield step

    def element(self, row: int, step: Vec, offset: int = 0) -> Vec:
        """Of a left row, in every lane."""
        return (self._a[row] + step)[offset].spread(self.lanes)

    def elements(self, row: int, step: Vec, count: int) -> Vec:
        """Of a left row, one in each lane."""
        return (self._a[row] + step).load(count)

    def add_products(
        self, sums: Sums, start: Vec, stop: Vec, read_row: RowReader, unroll: int | None = None
    ) -> None:
        """Add the steps from `start` to `stop`, which must be whole turns of the unrolled loop."""
        with self.turns(start, stop, unroll) as step:
            for offset in range(unroll or self.unroll):
                b = read_row(step, offset)
                for row in self.rows:
                    element = self.element(row, step, offset)
                    for column in self.columns:
                        total = sums[row, column]
                        total.value = self.multiply_add(element, b[column], total.value)

    def store_block(self, sums: Sums, start: Vec, column_scales: Ptr) -> None:
        """Scale the integer sums of the block at `start`, and add them to c."""
        is_first = start.equals(0) & self._start.equals(Start.AFRESH)
        for afresh, holds in ((True, is_first), (False, ~is_first)):
            with self.k.when(holds):
                scales = {at: self.load(column_scales, at) for at in self.columns}
                row_scales = [row[start] for row in self._a]
                for (row, column), total in sums.items():
                    place = self._c[row, column]
                    earlier = 0 if afresh else place.load(self.lanes)
                    place.store(scale_block(total.value, row_scales[row], scales[column], earlier))

    def load_row(self, step: Vec, offset: int) -> PanelRow:
        """The `RowReader` of a panel that has one row for each step."""
        row = self.panel + step * self.width + offset * self.width
        self.stream(row, self.width)
        return {column: self.load(row, column) for column in self.columns}

    def load(self, row: Ptr, column: int, each: int = 1) -> Vec:
        """A vector of columns with `each` elements apiece, from a row of the first panel."""
        panel, place = divmod(column, self.width)
        return (self._in_panel(panel, row) + each * place).load(each * self.lanes)

    def stream(self, row: Ptr, count: int) -> None:
        """Prefetch what follows `count` elements of the panel, which a short tile waits for."""
        lines = range(0, count * row.dtype.itemsize, CACHE_LINE) if self._is_short else ()
        distance = _STREAMING_DISTANCE if len(self._offsets) == 1 else _NEAR_DISTANCE
        for panel, line in product(range(len(self._offsets)), lines):
            (self._in_panel(panel, row).viewed_as(U8) + distance + line).prefetch()

    def _in_panel(self, panel: int, row: Ptr) -> Ptr:
        return (row.viewed_as(U8) + self._offsets[panel]).viewed_as(row.dtype)

    def _zeros(self) -> Sums:
        zero = self.k.constant(0, self._row_dtype).spread(self.lanes)
        return {cell: self.k.variable(zero) for cell in self._c}

    def _prefetch(self) -> None:
        """The loop stalls on its own requests if they outrun memory, so they are spread evenly."""
        with self.k.when(self._ahead.value < self._ahead_end):
            with self.k.loop(0, self._pace, CACHE_LINE) as line:
                Ptr.at(self._ahead.value + line, U8).prefetch()
            self._ahead.value += self._pace


class WideningTile(RegisterTile):
    """Has no rows, and stores in c the panel of block float that it would multiply them by."""

    def add_products(
        self, sums: Sums, start: Vec, stop: Vec, read_row: RowReader, unroll: int | None = None
    ) -> None:
        with self.k.loop(start, stop, self.unroll) as step:
            for offset in range(self.unroll):
                for column, pairs in read_row(step, offset).items():
                    (self._row(step + offset) + column).store(as_words(pairs))

    def store_block(self, sums: Sums, start: Vec, column_scales: Ptr) -> None:
        self._row(start).store(column_scales.viewed_as(I32).load(self.width))

    def _row(self, step: Vec) -> Ptr:
        return Ptr.at(TileArguments(*self.k.parameters).c, I32) + step * self.width


def scale_block(total: Vec, row_scale: Vec, column_scales: Vec, earlier: Like) -> Vec:
    """A block's integer sums as floats, added to those of the earlier blocks."""
    return fma(total.to(F32) * column_scales.bits_as(F32), row_scale.bits_as(F32), earlier)
