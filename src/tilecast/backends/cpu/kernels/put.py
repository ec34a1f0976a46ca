"""Writes rows into a table in place."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR, Lanes
from tilecast.backends.cpu.kernels.loops import rows_of
from tilecast.backends.cpu.kernels.scalars import applied
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir import ops
from tilecast.ir.dtypes import F16, F32
from tilecast.ir.graph import Node
from tilecast.ir.sizes import Shape, flatten, product

_STAGED_LENGTHS = range(2, 1025)


def put_kernel(k: Kernel, anchor: Node) -> None:
    writer = _Writer(k, anchor)
    if writer.row_shape or not writer.can_stage:
        writer.write_rows()
    else:
        writer.write_elements()


class _Writer:
    def __init__(self, k: Kernel, anchor: Node) -> None:
        self.k, self.anchor = k, anchor
        self.table, self.values, *self.indices = anchor.operands
        written = ops.Put().written(self.table.type, *(index.type for index in self.indices))
        self.row_shape = self.table.shape[len(self.indices) :]
        self.picked = written[: len(written) - len(self.row_shape)]

    @property
    def can_stage(self) -> bool:
        length = self.picked[-1] if self.picked else 1
        is_short = isinstance(length, int) and length in _STAGED_LENGTHS
        return is_short and self.values.dtype in (F16, F32)

    def write_rows(self) -> None:
        """Each task takes its part of every row, in order, so that the last of equal rows wins."""
        k, parts, width = self.k, self.row_shape[:-1], self.row_shape[-1:]
        with (
            rows_of(k, parts, product(self.picked + width)) as part,
            self._each(self.picked) as pick,
            self._row_at(pick) as row,
        ):
            if not width:
                self._write(k.element(self.values, pick, SCALAR), row, SCALAR)
            for column, lanes in k.sweep(width[0]) if width else ():
                value = k.element(self.values, (*pick, *part, column), lanes)
                self._write(value, (*row, *part, column), lanes)

    def write_elements(self) -> None:
        """Such as those of keys, which lie across their panels. They are computed in vectors."""
        k, (*outer, length) = self.k, self.picked
        (staged,) = k.scratch(length + k.target.lanes)
        with rows_of(k, (), product(self.picked)), self._each(tuple(outer)) as line:
            for column, lanes in k.sweep(length):
                computed = k.element(self.values, (*line, column), lanes)
                (staged + k.size(column)).store(computed.spread(lanes.count))
            with self._each((length,)) as (last,), self._row_at((*line, last)) as row:
                self._write(staged[k.size(last)], row, SCALAR)

    def _each(self, shape: Shape) -> AbstractContextManager[Shape]:
        return self.k.walk(shape, self.k.constant(0), self.k.size(product(shape)))

    @contextmanager
    def _row_at(self, pick: Shape) -> Iterator[Shape]:
        """The block is skipped for a row that is out of range."""
        k, row = self.k, []
        with ExitStack() as in_range:
            for index, extent in zip(self.indices, self.table.shape, strict=False):
                at = k.element(index, pick, SCALAR)
                in_range.enter_context(k.when((at >= 0) & (at < k.size(extent))))
                row.append(k.name_index(at, extent))
            yield tuple(row)

    def _write(self, value: Vec, target: Shape, lanes: Lanes) -> None:
        k, op = self.k, self.anchor.op
        place = k.results[self.anchor.result] + k.size(flatten(target, self.table.shape))
        if isinstance(op, ops.Scatter):
            (value,) = applied(k, op.body, [place.load(lanes.count, lanes.mask), value])
        place.store(value.spread(lanes.count), lanes.mask)
