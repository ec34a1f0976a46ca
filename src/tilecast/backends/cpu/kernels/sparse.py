"""Multiplies only the nonzeros of some rows, with the very sums that a microkernel would make.

The depth is taken in spans, so short that their part of the panels stays in the level 1 cache for
all rows. Within a span, a word of flags leads from one nonzero to the next.
"""

from dataclasses import dataclass
from typing import TypeAlias

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.formats.register_tile import scale_block
from tilecast.backends.cpu.formats.table import Microkernel
from tilecast.backends.cpu.lang.code import Code, Variable
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, select
from tilecast.ir.dtypes import F32

_FLAGS = 64  # in a word
FLAG_WORDS = 2  # the most for one span, which may be a block
_SAMPLES, _SCATTER = 32, 7  # vectors; the odd factor takes them off the diagonal
# A nonzero costs more than in a microkernel, and more still with few vectors to share its overhead.
_DENSEST, _DENSEST_IF_NARROW = 0.62, 0.5  # the shares of nonzeros beyond which it does not pay
_NARROW = 8  # vectors
_LINE = CACHE_LINE // F32.itemsize

_Totals: TypeAlias = dict[int, Variable]  # by first column


@dataclass(frozen=True)
class SparseRows:
    """Rows of `depth` floats or quantised words, and adjacent panels to multiply them by."""

    k: Code
    microkernel: Microkernel
    rows: Ptr
    count: Vec
    depth: int
    panels: Ptr
    panel_count: int
    width: int
    flags: Ptr  # with room for a span of each row of a tile

    @property
    def span(self) -> int:
        return self.microkernel.format.block_steps if self._is_quantised else _FLAGS

    def are_worth_it(self) -> Vec:
        k, lanes = self.k, self.k.target.lanes
        nonzeros = k.variable(0)
        with k.loop(0, _SAMPLES) as sample:
            row = sample * _SCATTER % _SAMPLES * self.count // _SAMPLES
            column = sample * (self.depth // lanes) // _SAMPLES * lanes
            values = (self.rows + row * self.depth + column).load(lanes)
            nonzeros.value += values.differs(0).as_bits().count_ones()
        densest = _DENSEST_IF_NARROW if len(self._columns) < _NARROW else _DENSEST
        return nonzeros.value < int(densest * _SAMPLES * lanes)

    def multiply(self, first: Vec, height: Vec, start: Vec, sums: Ptr, stride: Vec) -> None:
        """Carry the sums of a tile's rows on over the span from `start`."""
        k, rows = self.k, self.rows + first * self.depth
        offsets = range(self.span % _FLAGS, self.span, _FLAGS)  # a block starts with its scale
        assert len(offsets) <= FLAG_WORDS
        with k.loop(0, height) as line:
            for word, offset in enumerate(offsets):
                flags = self._nonzeros(rows + line * self.depth, start + offset)
                self.flags[line * FLAG_WORDS + word] = flags
        with k.loop(0, height) as line:
            self._prefetch_panels(first + line, start)
            row, row_sums = rows + line * self.depth, sums + line * stride
            totals = self._first_totals(row_sums, start)
            for word, offset in enumerate(offsets):
                with k.each_bit(self.flags[line * FLAG_WORDS + word]) as position:
                    self._add_products(totals, row, start + offset + position)
            self._store(totals, row, row_sums, start)

    @property
    def _is_quantised(self) -> bool:
        return self.microkernel.format.quantiser is not None

    @property
    def _columns(self) -> range:
        return range(0, self.panel_count * self.width, self.k.target.lanes)

    def _weights(self, step: Vec, column: int) -> Vec:
        panel, place = divmod(column, self.width)
        row = self.panels + step * self.width
        return (row + (panel * self.depth * self.width + place)).load(self.k.target.lanes)

    def _nonzeros(self, row: Ptr, start: Vec) -> Vec:
        """The flags of the elements from `start`. The same of the next tile are asked for."""
        k, lanes = self.k, self.k.target.lanes
        for at in range(0, _FLAGS, _LINE):
            (row + start + (self.microkernel.rows * self.depth + at)).prefetch()
        flags = k.variable(0)
        for at in range(0, _FLAGS, lanes):
            with k.when((start + at < self.depth) | (self.depth % self.span == 0)):
                flags.value |= (row + start + at).load(lanes).differs(0).as_bits() << at
        return flags.value

    def _first_totals(self, sums: Ptr, start: Vec) -> _Totals:
        k, lanes = self.k, self.k.target.lanes
        zero = k.constant(0, self.rows.dtype).spread(lanes)
        totals = {at: k.variable(zero) for at in self._columns}
        if not self._is_quantised:
            with k.when(start > 0):
                for at, total in totals.items():
                    total.value = (sums + at).load(lanes)
        return totals

    def _add_products(self, totals: _Totals, row: Ptr, step: Vec) -> None:
        element = row[step].spread(self.k.target.lanes)
        for at, total in totals.items():
            weights = self._weights(step, at)
            total.value = self.microkernel.multiply_add(element, weights, total.value)

    def _store(self, totals: _Totals, row: Ptr, sums: Ptr, start: Vec) -> None:
        for at, total in totals.items():
            if self._is_quantised:
                earlier = select(start > 0, (sums + at).load(self.k.target.lanes), 0)
                scales = row[start], self._weights(start, at)
                (sums + at).store(scale_block(total.value, *scales, earlier))
            else:
                (sums + at).store(total.value)

    def _prefetch_panels(self, row: Vec, start: Vec) -> None:
        """Each row asks for its share of the next span, which may be in the next panels."""
        size, stop = self.depth * self.width, start + self.span
        ahead = self.panels + select(stop < self.depth, stop * self.width, self.panel_count * size)
        share = (self.count + self.span * self.width // _LINE - 1) // self.count * _LINE
        with self.k.loop(row * share, (row + 1) * share, _LINE) as at:
            for panel in range(self.panel_count):
                (ahead + at + panel * size).prefetch()
