"""The matrix product whose right operand is prepacked in some format."""

from dataclasses import dataclass

import numpy as np

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import panel_width
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.targets import Target
from tilecast.ir import ops
from tilecast.ir.dtypes import Array
from tilecast.ir.graph import Op, TensorType, Value
from tilecast.ir.sizes import Size


@dataclass(frozen=True)
class PackedMatMul(Op):
    """The product of rows and panels. The panels have no batch axes, or those of the rows.

    The rows are quantised if the format has a quantiser.
    """

    format: Format
    depth: Size
    columns: Size

    @property
    def name(self) -> str:
        return f"{self.format.name}_matmul"

    def infer(self, *operands: TensorType) -> TensorType:
        rows, panels, *_ = operands
        batch = ops.broadcast_shapes(rows.shape[:-2], panels.shape[:-3])
        return TensorType(self.format.sum_dtype, (*batch, rows.shape[-2], self.columns))

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * self.depth

    def arithmetic(self, *operands: TensorType) -> str:
        return self.format.arithmetic

    def reference(self, rows: Array, panels: Array, *_: Array) -> Array:
        if self.format.quantiser:
            rows = self.format.quantiser.dequantise(rows)
        matrix = np.concatenate(np.moveaxis(self.format.dequantise(panels), -3, 0), -1)
        depth = min(rows.shape[-1], matrix.shape[-2])  # rotated padding is not zero
        return rows[..., :depth] @ matrix[..., :depth, : self.columns]


def packed_matmul(rows: Value, matrix: Value, format: Format, target: Target) -> Value:
    """rows @ matrix, which is prepacked here. The rows are already as the format reads them."""
    *_, depth, columns = matrix.shape
    return PackedMatMul(format, depth, columns)(rows, prepacked(matrix, format, target))


def prepacked(matrix: Value, format: Format, target: Target) -> Value:
    width = panel_width(matrix.shape[-1], target, microkernels_of(target)[format].vectors)
    return format.prepack(matrix, width)
