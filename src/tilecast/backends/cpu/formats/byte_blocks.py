"""8-bit weights, with a step of their own for each run of 32, multiplied as 16-bit block float.

A weight is its byte, times its run's whole multiplier, times its block's scale. The first two
make an int16 of `block_float`, so the microkernel widens bytes as it loads them and sums as there.

A panel holds, for each block, the float32 scale of every column, and then for each run the
multiplier of every column and the run's 16 rows of pairs.
"""

from dataclasses import dataclass

import numpy as np

from tilecast.backends.cpu.formats.block_float import (
    BLOCK,
    BLOCK_QUANTISER,
    SMALLEST_SCALE,
    BlockFloat,
    repays_quantising_rows,
)
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import PanelOp, blocks_of, map_blocks, pack
from tilecast.backends.cpu.formats.register_tile import PanelRow, RegisterTile, Sums
from tilecast.backends.cpu.lang.dot_products import as_pairs
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import F32, F64, I8, I16, I32, U8, Array
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import ceildiv

_RUN = 32
_RUN_BYTES = 1 + _RUN  # for each column
_BLOCK_BYTES = F32.itemsize + BLOCK // _RUN * _RUN_BYTES
_LARGEST_BYTE, _LARGEST_MULTIPLIER = 127, 255
_LARGEST_NORM = 44000  # rounding may add 16 times half a multiplier


class ByteBlocks(Format):
    name = "byte"
    precision = "8bit"
    tolerance = 1e-2
    dtype = I8
    quantiser = BLOCK_QUANTISER
    widened = BlockFloat()

    def prepack(self, matrix: Value, width: int) -> Value:
        return QuantisePanels()(pack(matrix, width))

    def dequantise(self, panels: Array) -> Array:
        *outer, _, width = panels.shape
        parts = []
        for block in blocks_of(panels, _BLOCK_BYTES):
            scale = block[..., : F32.itemsize, :].reshape(*outer, 1, -1).view(F32).astype(F64)
            runs = block[..., F32.itemsize :, :].reshape(*outer, -1, _RUN_BYTES, width)
            pairs = runs[..., 1:, :].reshape(*outer, -1, _RUN // 2, width, 2).swapaxes(-1, -2)
            weights = pairs.reshape(*outer, -1, _RUN, width) * runs[..., :1, :].view(U8).astype(F64)
            parts.append(weights.reshape(*outer, -1, width) * scale)
        return np.concatenate(parts, -2)

    def panel_row(self, step: Vec) -> Vec:
        return step * _BLOCK_BYTES // self.block_steps

    def multiply(self, tile: RegisterTile) -> None:
        with tile.blocks(self.block_steps) as (sums, start, stop):
            block = tile.panel + start // self.block_steps * (_BLOCK_BYTES * tile.width)
            _add_runs(tile, sums, start + 1, stop, block + F32.itemsize * tile.width)
            tile.store_block(sums, start, block.viewed_as(F32))

    def pays_for(self, a: Value, b: Value) -> bool:
        return repays_quantising_rows(b) and super().pays_for(a, b)


def _add_runs(tile: RegisterTile, sums: Sums, start: Vec, stop: Vec, runs: Ptr) -> None:
    width, pairs = tile.width, _RUN // 2
    with tile.k.loop(start, stop, pairs) as first:
        run = runs + (first - start) // pairs * (_RUN_BYTES * width)
        multipliers = {  # each in both halves of its word
            column: as_pairs(tile.load(run.viewed_as(U8), column).to(I32) * 0x10001)
            for column in tile.columns
        }

        def widened(step: Vec, offset: int) -> PanelRow:
            row = run + (step - first) * (2 * width) + (1 + 2 * offset) * width
            tile.stream(row, 2 * width)
            return {
                column: tile.load(row, column, 2).to(I16) * multiplier
                for column, multiplier in multipliers.items()
            }

        tile.add_products(sums, first, stop.minimum(first + pairs), widened)


@dataclass(frozen=True)
class QuantisePanels(PanelOp):
    """Panels of float32 to panels of bytes, whose last two axes only give their size."""

    def infer(self, *operands: TensorType) -> TensorType:
        *outer, depth, width = operands[0].shape
        column_bytes = ceildiv(depth, _RUN) * _RUN_BYTES + ceildiv(depth, BLOCK) * F32.itemsize
        return TensorType(I8, (*outer, column_bytes, width))

    def reference(self, panels: Array) -> Array:
        return map_blocks(_quantise_block, panels, BLOCK)


def _quantise_block(block: Array) -> list[Array]:
    *outer, depth, width = block.shape
    padded = np.pad(block, [*[(0, 0)] * len(outer), (0, -depth % _RUN), (0, 0)])
    runs = padded.reshape(*outer, -1, _RUN, width)
    steps = np.maximum(runs.max(-2), -runs.min(-2)) / _LARGEST_BYTE
    norm = np.sqrt(np.einsum("...rkw,...rkw->...w", runs, runs, dtype=F64))
    scale = np.maximum(norm / _LARGEST_NORM, steps.max(-2) / _LARGEST_MULTIPLIER)
    scale = np.maximum(scale, SMALLEST_SCALE).astype(F32)[..., None, :]
    multipliers = np.clip(np.ceil(steps / scale), 1, _LARGEST_MULTIPLIER)[..., None, :]
    weights = np.rint(runs / (multipliers * scale[..., None, :])).astype(I8)
    pairs = weights.reshape(*outer, -1, _RUN // 2, 2, width).swapaxes(-1, -2).reshape(runs.shape)
    return [scale.view(I8), np.concatenate([multipliers.astype(U8).view(I8), pairs], -2)]
