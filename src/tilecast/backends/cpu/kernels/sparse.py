"""Multiplies only the nonzeros of some rows, in the order in which a tile takes all elements."""

from dataclasses import dataclass

from tilecast.backends.cpu.abi import CACHE_LINE
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, fma, select
from tilecast.backends.cpu.sparsity import SPAN, VECTORS
from tilecast.ir.dtypes import F32

_SAMPLES, _SCATTER = 32, 7  # vectors; the odd factor takes them off the diagonal
# A nonzero costs more here than in a tile, and more still with few vectors to share its overhead.
_DENSEST, _DENSEST_IF_NARROW = 0.62, 0.5  # the shares of nonzeros beyond which tiles are faster
_LINE_FLOATS = CACHE_LINE // F32.itemsize


@dataclass(frozen=True)
class SparseRows:
    """Rows of `depth` elements, and the adjacent panels that they are multiplied by."""

    k: Code
    rows: Ptr
    count: Vec
    depth: int
    panels: Ptr
    panel_count: int
    width: int
    flags: Ptr  # room for a word for each row of a tile

    def are_worth_it(self) -> Vec:
        k, lanes = self.k, self.k.target.lanes
        nonzeros = k.variable(0)
        with k.loop(0, _SAMPLES) as sample:
            row = sample * _SCATTER % _SAMPLES * self.count // _SAMPLES
            column = sample * (self.depth // lanes) // _SAMPLES * lanes
            values = (self.rows + row * self.depth + column).load(lanes)
            nonzeros.value += values.differs(0).as_bits().count_ones()
        is_narrow = self.panel_count * self.width < VECTORS[-1] * lanes
        densest = _DENSEST_IF_NARROW if is_narrow else _DENSEST
        return nonzeros.value < int(densest * _SAMPLES * lanes)

    def multiply(self, first: Vec, height: Vec, start: Vec, sums: Ptr, stride: Vec) -> None:
        """Carry the sums of a tile's rows on over the span from `start`."""
        k, lanes, width = self.k, self.k.target.lanes, self.width
        spans = self.rows + first * self.depth + start
        with k.loop(0, height) as line:
            self.flags[line] = self._nonzeros_in(spans + line * self.depth, start)
        columns = range(0, self.panel_count * width, lanes)
        with k.loop(0, height) as line:
            self._prefetch_panels(first + line, start)
            span, row_sums = spans + line * self.depth, sums + line * stride
            totals = {at: k.variable(k.constant(0, F32).spread(lanes)) for at in columns}
            with k.when(start > 0):
                for at, total in totals.items():
                    total.value = (row_sums + at).load(lanes)
            with k.each_bit(self.flags[line]) as step:
                element, weights = span[step].spread(lanes), self.panels + (start + step) * width
                for at, total in totals.items():
                    place = at // width * self.depth * width + at % width
                    total.value = fma(element, (weights + place).load(lanes), total.value)
            for at, total in totals.items():
                (row_sums + at).store(total.value)

    def _nonzeros_in(self, span: Ptr, start: Vec) -> Vec:
        k, lanes = self.k, self.k.target.lanes
        for at in range(0, SPAN, _LINE_FLOATS):
            (span + k.target.rows * self.depth + at).prefetch()
        flags = k.variable(0)
        for at in range(0, SPAN, lanes):
            with k.when((start + at < self.depth) | (self.depth % SPAN == 0)):
                flags.value |= (span + at).load(lanes).differs(0).as_bits() << at
        return flags.value

    def _prefetch_panels(self, row: Vec, start: Vec) -> None:
        """Each row asks for its share of the next span, which may be in the next panels."""
        size = self.depth * self.width
        ahead = select(
            start + SPAN < self.depth, (start + SPAN) * self.width, self.panel_count * size
        )
        share = (self.count + SPAN * self.width // _LINE_FLOATS - 1) // self.count * _LINE_FLOATS
        with self.k.loop(row * share, (row + 1) * share, _LINE_FLOATS) as at:
            for panel in range(self.panel_count):
                (self.panels + ahead + at + panel * size).prefetch()
