"""Panels: the layout in which a microkernel reads its right operand from front to back.

A matrix is packed as [..., panel, depth, width]: each `width` of its columns with rows adjacent,
and zeros past the last column.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.axes import AxisMap, aligned_axes
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Op, TensorType, Value
from tilecast.ir.sizes import Size, ceildiv


@dataclass(frozen=True)
class PanelOp(Op):
    """Turns each panel of float32, for itself, into one of a format. Only ever part of a recipe."""

    def axes(self, result: TensorType, *operands: TensorType) -> AxisMap:
        return aligned_axes([operands[0].shape], result.shape, [result.rank - 2, result.rank - 1])


def blocks_of(panels: Array, rows: int) -> list[Array]:
    """Cut every so many rows. The last block may be short."""
    return np.split(panels, range(rows, panels.shape[-2], rows), -2)


def map_blocks(convert: Callable[[Array], Iterable[Array]], panels: Array, rows: int) -> Array:
    """The panels made of the parts that each block gives. A part is whole rows, in any shape."""
    *outer, _, width = panels.shape
    parts = (part for block in blocks_of(panels, rows) for part in convert(block))
    return np.concatenate([part.reshape(*outer, -1, width) for part in parts], -2)


def panel_widths(target: Target, vectors: int | None = None) -> range:
    """The widths that a panel may have, widest first. `vectors` is by default the target's."""
    return range((vectors or target.vectors) * target.lanes, 0, -target.lanes)


def panel_width(columns: Size, target: Target, vectors: int | None = None) -> int:
    """The widest panel that wastes little on padding."""
    widths = panel_widths(target, vectors)
    if not isinstance(columns, int):
        return widths[0]
    # A panel costs its width, and about one more vector for reading the left operand again.
    return min(widths, key=lambda width: -(-columns // width) * (width + target.lanes))


def pack(matrix: Value, width: int) -> Value:
    *batch, depth, columns = matrix.shape
    panels = ceildiv(columns, width)
    padded = ops.pad(matrix, -1, 0, panels * width - columns)
    return ops.swap_axes(ops.reshape(padded, (*batch, depth, panels, width)), -3, -2)


def unpack(packed: Value, columns: Size) -> Value:
    *batch, panels, depth, width = packed.shape
    padded = ops.reshape(ops.swap_axes(packed, -3, -2), (*batch, depth, panels * width))
    return ops.narrow(padded, -1, 0, columns)
