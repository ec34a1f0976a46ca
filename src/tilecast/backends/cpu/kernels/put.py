"""Writes rows into a table in place."""

from contextlib import ExitStack

from tilecast.backends.cpu.kernels.elements import Kernel
from tilecast.backends.cpu.kernels.frame import SCALAR, Lanes
from tilecast.backends.cpu.kernels.loops import rows_of
from tilecast.backends.cpu.kernels.scalars import applied
from tilecast.ir import ops
from tilecast.ir.graph import Node
from tilecast.ir.sizes import Shape, flatten, product


def put_kernel(k: Kernel, anchor: Node) -> None:
    """Each task takes its part of every row, in order, so that the last of equal rows wins."""
    table, values, *indices = anchor.operands
    written = ops.Put().written(table.type, *(index.type for index in indices))
    picked = written[: len(written) - table.rank + len(indices)]
    parts, width = table.shape[len(indices) : -1], table.shape[len(indices) :][-1:]

    def write(source: Shape, target: Shape, lanes: Lanes) -> None:
        place = k.results[anchor.result] + k.size(flatten(target, table.shape))
        value = k.element(values, source, lanes)
        if isinstance(anchor.op, ops.Scatter):
            (value,) = applied(k, anchor.op.body, [place.load(lanes.count, lanes.mask), value])
        place.store(value.spread(lanes.count), lanes.mask)

    with (
        rows_of(k, parts, product(picked + width)) as part,
        k.walk(picked, k.constant(0), k.size(product(picked))) as pick,
        ExitStack() as in_range,
    ):
        row = []
        for index, extent in zip(indices, table.shape, strict=False):
            at = k.element(index, pick, SCALAR)
            in_range.enter_context(k.when((at >= 0) & (at < k.size(extent))))
            row.append(k.name_index(at, extent))
        if not width:
            write(pick, tuple(row), SCALAR)
        for column, lanes in k.sweep(width[0]) if width else ():
            write((*pick, *part, column), (*row, *part, column), lanes)
