"""int8: weights and activations both rotated, and both bytes with a scale for each block of 256.

A panel holds, for each block, the float32 scale of every column, and then rows of four weights.
"""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from tilecast.backends.cpu.formats.block_float import BLOCK, SMALLEST_SCALE, repays_quantising_rows
from tilecast.backends.cpu.formats.byte_rows import ByteRows, SevenBitRows
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import PanelOp, blocks_of, map_blocks, pack
from tilecast.backends.cpu.formats.register_tile import RegisterTile, RowReader, Sums
from tilecast.backends.cpu.formats.rotation import SPAN, rotated_columns
from tilecast.backends.cpu.lang.dot_products import smmla, vpmaddwd
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import F32, F64, I8, I32, U8, Array
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import ceildiv

_BLOCK_ROWS = 1 + BLOCK // 4


class RotatedBytes(Format):
    name = "int8"
    precision = "int8"
    tolerance = 1.3e-2
    dtype = I32
    quantiser = ByteRows()
    largest: ClassVar[int] = 127
    offset: ClassVar[int] = 128  # of a stored weight

    def prepack(self, matrix: Value, width: int) -> Value:
        return RoundToBytes(self.largest, self.offset)(pack(matrix, width))

    def dequantise(self, panels: Array) -> Array:
        *outer, _, width = panels.shape
        parts = []
        for block in blocks_of(np.ascontiguousarray(panels), _BLOCK_ROWS):
            fours = block[..., 1:, :].view(U8).reshape(*outer, -1, width, 4).swapaxes(-1, -2)
            weights = (fours.reshape(*outer, -1, width) - U8.type(self.offset)).view(I8).astype(F64)
            parts.append(weights * block[..., :1, :].view(F32))
        return np.concatenate(parts, -2)

    def panel_row(self, step: Vec) -> Vec:
        return step - step // self.block_steps

    def multiply(self, tile: RegisterTile) -> None:
        with tile.blocks(self.block_steps) as (sums, start, stop):
            skipped = start // self.block_steps + 1  # a panel has no rows for the sums
            for (row, _), total in sums.items():
                total.value = tile.element(row, start, 1) * -self.offset
            self._add(
                tile, sums, start + 2, stop, lambda at, more: tile.load_row(at - skipped, more)
            )
            scales = tile.panel + self.panel_row(start) * tile.width
            tile.store_block(sums, start, scales.viewed_as(F32))

    def pays_for(self, a: Value, b: Value) -> bool:
        return repays_quantising_rows(b) and super().pays_for(a, b)

    def _add(self, tile: RegisterTile, sums: Sums, start: Vec, stop: Vec, read: RowReader) -> None:
        tile.add_products(sums, start, stop, read)


class RotatedSevenBits(RotatedBytes):
    """Without VNNI, products are summed in int16 first. With 7 bits on each side, four fit."""

    name = "int7"
    tolerance = 2.6e-2
    quantiser = SevenBitRows()
    largest, offset = 63, 64

    def _add(self, tile: RegisterTile, sums: Sums, start: Vec, stop: Vec, read: RowReader) -> None:
        zero, ones = (tile.k.constant(it, I32).spread(tile.lanes) for it in (0, 0x10001))
        with tile.turns(start, stop) as step:
            for offset in range(0, tile.unroll, 2):
                first, second = read(step, offset), read(step, offset + 1)
                for row in tile.rows:
                    a, later = (tile.element(row, step, offset + it) for it in (0, 1))
                    for column in tile.columns:
                        halves = tile.multiply_add(a, first[column], zero)
                        halves = tile.multiply_add(later, second[column], halves)
                        sums[row, column].value = vpmaddwd(halves, ones, sums[row, column].value)


class SignedBytes(RotatedBytes):
    """Arm multiplies signed bytes by signed ones."""

    offset = 0


class SignedByteMatrices(SignedBytes):
    """With i8mm, two steps of two rows meet two columns at once. An odd row is left to `sdot`."""

    def _add(self, tile: RegisterTile, sums: Sums, start: Vec, stop: Vec, read: RowReader) -> None:
        paired, zero = tile.rows[1::2], tile.k.constant(0, I32).spread(tile.lanes)
        cells = product(paired, tile.columns, (0, 2))
        squares = {cell: tile.k.variable(zero) for cell in cells}
        with tile.turns(start, stop) as step:
            for offset in range(0, tile.unroll, 2):
                b = read(step, offset), read(step, offset + 1)
                for (row, column, lane), square in squares.items():
                    upper, lower = (tile.elements(it, step + offset, 2) for it in (row - 1, row))
                    columns = b[0][column].shuffle(
                        [lane, lane + 4, lane + 1, lane + 5], b[1][column]
                    )
                    square.value = smmla(upper.shuffle(range(4), lower), columns, square.value)
                for row, column, more in product(
                    tile.rows[2 * len(paired) :], tile.columns, (0, 1)
                ):
                    a, total = tile.element(row, step, offset + more), sums[row, column]
                    total.value = tile.multiply_add(a, b[more][column], total.value)
        for row, column in product(paired, tile.columns):
            left, right = (squares[row, column, lane].value for lane in (0, 2))
            sums[row - 1, column].value += left.shuffle([0, 1, 4, 5], right)
            sums[row, column].value += left.shuffle([2, 3, 6, 7], right)


@dataclass(frozen=True)
class RoundToBytes(PanelOp):
    largest: int
    offset: int

    def infer(self, *operands: TensorType) -> TensorType:
        *outer, depth, width = operands[0].shape
        rows = ceildiv(depth, SPAN) * (SPAN // 4) + ceildiv(depth, BLOCK)
        return TensorType(I32, (*outer, rows, width))

    def reference(self, panels: Array) -> Array:
        return map_blocks(self._rounded_block, panels, BLOCK)

    def _rounded_block(self, block: Array) -> list[Array]:
        rotated = rotated_columns(block)
        peak = np.maximum(rotated.max(-2, keepdims=True), -rotated.min(-2, keepdims=True))
        scale = np.maximum(peak / self.largest, SMALLEST_SCALE)
        weights = np.rint(rotated / scale).astype(I8).view(U8) + U8.type(self.offset)
        fours = np.ascontiguousarray(weights.reshape(-1, 4, block.shape[-1]).swapaxes(-1, -2))
        return [scale.view(I32), fours.view(I32)]
