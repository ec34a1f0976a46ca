"""4-bit weights, rotated, with a step and a zero for each run of 32, times activations in bytes.

A weight is `scale * multiplier * (8 * nibble - zero)`. The scale is its block's, and the other two
are bytes of its run, so a whole block is summed in integers.

A panel holds, for each block, the float32 scale of every column, and then for each span of two
runs: each column's two multipliers, its two zeros, and eight rows of words. The low nibbles of a
word are four weights, and its high nibbles the next four.
"""

from dataclasses import dataclass

import numpy as np

from tilecast.backends.cpu.formats.block_float import BLOCK, SMALLEST_SCALE, repays_quantising_rows
from tilecast.backends.cpu.formats.byte_rows import RUN, SPAN_WORDS, ByteRuns
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import PanelOp, blocks_of, map_blocks, pack
from tilecast.backends.cpu.formats.register_tile import RegisterTile, Sums
from tilecast.backends.cpu.formats.rotation import SPAN, rotated_columns
from tilecast.backends.cpu.lang.dot_products import add_pairs, as_words
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import F32, F64, I8, I16, I32, U8, Array
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import at_most, ceildiv

_SPAN_BYTES = 4 + SPAN // 2  # for each column
_BLOCK_BYTES = F32.itemsize + BLOCK // SPAN * _SPAN_BYTES
_LARGEST_NIBBLE, _LARGEST_MULTIPLIER, _ZERO_PARTS = 15, 255, 8
_REFITS = 2
# A product so much wider than deep gives logits. No later layer averages its error out.
_WIDEST = 16


@dataclass(frozen=True)
class Nibbles(Format):
    sums_in_halves: bool  # a run's products fit int16, which saves a multiplication without VNNI

    name = "nibble"
    precision = "4bit"
    tolerance = 0.1
    dtype = I8
    quantiser = ByteRuns()

    def prepack(self, matrix: Value, width: int) -> Value:
        return RoundToNibbles()(pack(matrix, width))

    def dequantise(self, panels: Array) -> Array:
        *outer, _, width = panels.shape
        parts = []
        for block in blocks_of(panels, _BLOCK_BYTES):
            scale = block[..., : F32.itemsize, :].reshape(*outer, 1, -1).view(F32).astype(F64)
            spans = block[..., F32.itemsize :, :].reshape(-1, _SPAN_BYTES, width)
            multipliers, zeros = spans[:, :4].reshape(-1, 2, width, 2, 1).transpose(1, 0, 3, 4, 2)
            words = spans[:, 4:].view(U8).reshape(-1, SPAN_WORDS // 2, width, 4).swapaxes(-1, -2)
            nibbles = np.stack([words & 15, words >> 4], 2).reshape(-1, 2, RUN, width).astype(F64)
            weights = multipliers.view(U8) * (_ZERO_PARTS * nibbles - zeros)
            parts.append(weights.reshape(*outer, -1, width) * scale)
        return np.concatenate(parts, -2)

    def panel_row(self, step: Vec) -> Vec:
        return step * _BLOCK_BYTES // self.block_steps

    def multiply(self, tile: RegisterTile) -> None:
        with tile.blocks(self.block_steps) as (sums, start, stop):
            block = tile.panel + start // self.block_steps * (_BLOCK_BYTES * tile.width)
            with tile.turns(start + 1, stop, 1 + SPAN_WORDS) as first:
                before = (first - start) // (1 + SPAN_WORDS) * _SPAN_BYTES
                self._add_span(tile, sums, first, block + (F32.itemsize + before) * tile.width)
            tile.store_block(sums, start, block.viewed_as(F32))

    def pays_for(self, a: Value, b: Value) -> bool:
        gives_logits = at_most(_WIDEST * b.shape[-2], b.shape[-1])
        return repays_quantising_rows(b) and super().pays_for(a, b) and not gives_logits

    def _add_span(self, tile: RegisterTile, sums: Sums, first: Vec, span: Ptr) -> None:
        width, lanes = tile.width, tile.lanes
        tile.stream(span, _SPAN_BYTES * width)

        def multipliers(column: int) -> Vec:
            return tile.load(span.viewed_as(U8), column, 2).to(I16)

        for run in range(2):
            partial = dict.fromkeys(sums, tile.k.constant(0, I32).spread(lanes))
            for step in range(run * RUN // 4, (run + 1) * RUN // 4):
                words = (span + (4 + step // 2 * 4) * width).viewed_as(I32)
                b = {at: tile.load(words, at) >> step % 2 * 4 & 0x0F0F0F0F for at in tile.columns}
                for row, column in sums:
                    a = tile.element(row, first, 1 + step)
                    partial[row, column] = tile.multiply_add(a, b[column], partial[row, column])
            for (row, column), total in sums.items():
                own = as_words(multipliers(column) * _ZERO_PARTS) >> 16 * run & 0xFFFF
                if self.sums_in_halves:
                    total.value = add_pairs(partial[row, column], own | own << 16, total.value)
                else:
                    total.value += partial[row, column] * own
        for (row, column), total in sums.items():
            zeros = tile.load(span + 2 * width, column, 2).to(I16)
            total.value = add_pairs(
                tile.element(row, first), -zeros * multipliers(column), total.value
            )


@dataclass(frozen=True)
class RoundToNibbles(PanelOp):
    def infer(self, *operands: TensorType) -> TensorType:
        *outer, depth, width = operands[0].shape
        column_bytes = ceildiv(depth, SPAN) * _SPAN_BYTES + ceildiv(depth, BLOCK) * F32.itemsize
        return TensorType(I8, (*outer, column_bytes, width))

    def reference(self, panels: Array) -> Array:
        return map_blocks(_rounded_block, panels, BLOCK)


def _rounded_block(block: Array) -> list[Array]:
    """The bytes of its scales, and those of its spans."""
    *_, depth, width = (rotated := rotated_columns(block)).shape
    runs = rotated.reshape(-1, depth // RUN, RUN, width)  # [panel, run, weight, column]
    steps, lowest = _fitted(runs)
    scale = np.maximum(
        steps.max(1, keepdims=True) / (_LARGEST_MULTIPLIER * _ZERO_PARTS), SMALLEST_SCALE
    )
    multipliers = np.clip(np.rint(steps / (scale * _ZERO_PARTS)), 1, _LARGEST_MULTIPLIER)
    parts = scale * multipliers
    zeros = np.clip(np.rint(-lowest / parts), -127, 127)
    nibbles = _nearest(runs, parts * _ZERO_PARTS, -zeros * parts).astype(U8)

    panels, count = runs.shape[:2]
    fours = nibbles.reshape(panels, count // 2, SPAN_WORDS // 2, 2, 4, width)
    words = (fours[:, :, :, 0] | fours[:, :, :, 1] << 4).swapaxes(-1, -2)
    pairs = (
        it.reshape(panels, -1, 2, width).swapaxes(-1, -2)
        for it in (multipliers.astype(U8), zeros.astype(I8))
    )
    spans = [it.reshape(panels, count // 2, -1).view(I8) for it in (*pairs, words)]
    return [scale.view(I8), np.concatenate(spans, -1)]


def _fitted(runs: Array) -> tuple[Array, Array]:
    """Each run's step and lowest level: from its range, and then by least squares."""
    lowest = np.minimum(runs.min(2, keepdims=True), 0)
    steps = np.maximum(
        (np.maximum(runs.max(2, keepdims=True), 0) - lowest) / _LARGEST_NIBBLE, SMALLEST_SCALE
    )
    mean = runs.mean(2, keepdims=True)
    for _ in range(_REFITS):
        levels = _nearest(runs, steps, lowest)
        levels -= (middle := levels.mean(2, keepdims=True))
        slope = (levels * runs).sum(2, keepdims=True) / (levels * levels).sum(2, keepdims=True)
        # A zero must stay within its byte.
        is_better = (slope > 0) & (abs(mean - slope * middle) <= _LARGEST_NIBBLE * slope)
        steps, lowest = np.where(is_better, [slope, mean - slope * middle], [steps, lowest])
    return steps, lowest


def _nearest(runs: Array, steps: Array, lowest: Array) -> Array:
    levels = (runs - lowest) / steps
    return np.clip(np.rint(levels, out=levels), 0, _LARGEST_NIBBLE, out=levels)
