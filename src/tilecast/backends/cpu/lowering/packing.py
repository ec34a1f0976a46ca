"""Ops on the packed layouts that the CPU's kernels read.

A matrix is packed as panels: [..., panel, depth, width], each `width` of its columns with rows
adjacent, and zeros past the last column. A tile then reads its right operand front to back.
"""

from dataclasses import dataclass

import numpy as np

from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, Array
from tilecast.ir.graph import Op, TensorType, Value
from tilecast.ir.sizes import Size, ceildiv


def panel_width(columns: Size, target: Target) -> int:
    """The widest panel that wastes little on padding."""
    if not isinstance(columns, int):
        return target.columns
    widths = range(target.columns, 0, -target.lanes)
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


@dataclass(frozen=True)
class PackedMatMul(Op):
    """A product whose right operand is packed. That has no batch axes, or the left's."""

    columns: Size

    @property
    def name(self) -> str:
        return "packed_matmul"

    def infer(self, *operands: TensorType) -> TensorType:
        a, panels = operands
        batch = ops.broadcast_shapes(a.shape[:-2], panels.shape[:-3])
        return TensorType(F32, (*batch, a.shape[-2], self.columns))

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * operands[0].shape[-1]

    def reference(self, a: Array, panels: Array) -> Array:
        return a @ np.concatenate(np.moveaxis(panels, -3, 0), -1)[..., : self.columns]
