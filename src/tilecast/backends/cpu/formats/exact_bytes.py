"""Exact products of bytes less their zero points, on the instructions that multiply bytes.

Those take unsigned rows and signed columns. So each block of a row x is stored as u = x - m, and
each block of a column y as s = y - c. Then x . y = u . s + m * sum(s) + sum(x) * c. A block starts
with a pair of int16, (m, sum(x)) or (sum(s), c), and one product of pairs adds those two terms.
"""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import ClassVar

import numpy as np

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import PanelOp, blocks_of, pack
from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.formats.register_tile import PanelRow, RegisterTile, Sums
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.dot_products import vpmaddwd
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir.dtypes import I8, I16, I32, U8, U32, Array
from tilecast.ir.graph import TensorType, Value
from tilecast.ir.sizes import evaluate

_BLOCK = 128  # so many bytes add up to an int16
_STEPS = _BLOCK // 4
_SAFE = 64  # twice this times 255 fits an int16


class ShiftedRows(Quantiser):
    """Takes floats that are whole numbers, and that with zero span at most 255."""

    block = _BLOCK
    per_word = 4
    grain = 16
    precision = "int8"

    def reference(self, x: Array, factors: Array | None = None) -> Array:
        *rows, depth = x.shape
        x = np.pad(x.astype(I16), [*[(0, 0)] * len(rows), (0, -depth % self.grain)])
        parts = []
        for block in np.split(x, range(_BLOCK, depth, _BLOCK), -1):
            least = block.min(-1, keepdims=True, initial=0)
            header = np.concatenate([least, block.sum(-1, I16, keepdims=True)], -1)
            parts += [_words(header), _words((block - least).astype(U8))]
        return np.concatenate(parts, -1)

    def dequantise(self, rows: Array) -> Array:
        starts = range(self.block_words, rows.shape[-1], self.block_words)
        blocks = np.split(np.ascontiguousarray(rows), starts, -1)
        values = [own[..., 1:].view(U8) + own.view(I16)[..., :1] for own in blocks]
        return np.concatenate(values, -1, dtype=float)

    def emit_block(
        self, k: Code, values: Ptr, factors: Ptr | None, count: Vec, stored: Ptr
    ) -> None:
        lanes = self.grain
        least, total = (k.variable(k.constant(0, I32).spread(lanes)) for _ in range(2))
        with k.loop(0, count, lanes) as at:
            whole = (values + at).load(lanes).to(I32)
            least.value, total.value = least.value.minimum(whole), total.value + whole
        shift = least.value.fold("minimum")
        stored[0] = (shift & 0xFFFF) | (total.value.fold("add") << 16)
        with k.loop(0, count, lanes) as at:
            whole = (values + at).load(lanes).to(I32)
            ((stored + 1).viewed_as(U8) + at).store((whole - shift).to(U8))


SHIFTED_ROWS = ShiftedRows()


class ExactBytes(Format):
    """A block of a panel is its row of pairs, and then rows of four bytes."""

    name = "exact_byte"
    precision = "any"  # no option asks for it, since it rounds nothing
    tolerance = 0
    dtype = I32
    sum_dtype = I32
    quantiser = SHIFTED_ROWS
    has_remainders: ClassVar[bool] = False

    def prepack(self, matrix: Value, width: int) -> Value:
        return ShiftColumns(self.has_remainders)(pack(matrix, width))

    def dequantise(self, panels: Array) -> Array:
        parts = []
        for block in blocks_of(panels, _rows_of(_STEPS, self.has_remainders)):
            columns = np.ascontiguousarray(block.swapaxes(-1, -2))
            values = columns[..., 1 + self.has_remainders :].view(I8).astype(float)
            if self.has_remainders:
                values = np.add(*np.split(values, 2, -1))
            parts.append((values + columns.view(I16)[..., 1:2]).swapaxes(-1, -2))
        return np.concatenate(parts, -2)

    def panel_row(self, step: Vec) -> Vec:
        extra = _rows_of(_STEPS, self.has_remainders) - self.block_steps
        return step + step // self.block_steps * extra

    def multiply(self, tile: RegisterTile) -> None:
        with tile.integer_blocks(self.block_steps) as (sums, start, stop):
            first = self.panel_row(start)
            pairs = tile.load_row(first, 0)
            for (row, column), total in sums.items():
                total.value = vpmaddwd(tile.element(row, start), pairs[column], total.value)
            with tile.turns(start + 1, stop) as step:
                at = step + (first - start + self.has_remainders)
                for offset in range(tile.unroll):
                    self._add_step(tile, sums, step + offset, tile.load_row(at, offset))
            if self.has_remainders:
                marks = (tile.panel + (first + 1) * tile.width).viewed_as(U32)
                firsts = (at for at in tile.columns if at % tile.width == 0)  # of each panel
                marked = reduce(or_, (tile.load(marks, at).lane(0) for at in firsts))
                with tile.k.each_bit(tile.k.word(marked)) as bit:
                    remainders = tile.load_row(first + 1 + stop - start + bit, 0)
                    self._add_step(tile, sums, start + 1 + bit, remainders)

    def _add_step(self, tile: RegisterTile, sums: Sums, step: Vec, fours: PanelRow) -> None:
        for row in tile.rows:
            unsigned = tile.element(row, step)
            for column in tile.columns:
                total = sums[row, column]
                total.value = self._dot(tile, fours[column], unsigned, total.value)

    def _dot(self, tile: RegisterTile, signed: Vec, unsigned: Vec, total: Vec) -> Vec:
        return tile.multiply_add(signed, unsigned, total)


class ExactBytesInHalves(ExactBytes):
    """Without VNNI, two products are summed in an int16 first, which large weights would saturate.

    Such a pair of weights is clipped. What remains of it goes in a second copy of the block's rows,
    and a word marks the rows that hold any, so only those are multiplied. Most files have few.
    """

    name = "clipped_byte"
    has_remainders = True

    def _dot(self, tile: RegisterTile, signed: Vec, unsigned: Vec, total: Vec) -> Vec:
        zero, ones = (tile.k.constant(word, I32).spread(tile.lanes) for word in (0, 0x10001))
        return vpmaddwd(tile.multiply_add(signed, unsigned, zero), ones, total)


@dataclass(frozen=True)
class ShiftColumns(PanelOp):
    has_remainders: bool

    def infer(self, *operands: TensorType) -> TensorType:
        *outer, depth, width = operands[0].shape
        whole, rest = divmod(SHIFTED_ROWS.padded(evaluate(depth, {})) // 4, _STEPS)
        rows = whole * _rows_of(_STEPS, self.has_remainders)
        return TensorType(
            I32, (*outer, rows + (rest and _rows_of(rest, self.has_remainders)), width)
        )

    def reference(self, panels: Array) -> Array:
        *outer, depth, _ = panels.shape
        padding = [*[(0, 0)] * len(outer), (0, 0), (0, -depth % SHIFTED_ROWS.grain)]
        columns, parts = np.pad(panels.astype(I16).swapaxes(-1, -2), padding), []
        for block in np.split(columns, range(_BLOCK, depth, _BLOCK), -1):
            low, high = block.min(-1, keepdims=True), block.max(-1, keepdims=True)
            shift = np.clip(0, high - 127, low + 128).astype(I16)  # the least that gives bytes
            signed = block - shift
            parts.append(_words(np.concatenate([signed.sum(-1, I16, keepdims=True), shift], -1)))
            parts += (
                _with_remainders(signed) if self.has_remainders else [_words(signed.astype(I8))]
            )
        return np.concatenate(parts, -1).swapaxes(-1, -2)


def _with_remainders(signed: Array) -> list[Array]:
    """Of [..., column, depth]: the word of marks, the clipped weights, and their remainders."""
    pairs = signed.reshape(*signed.shape[:-1], -1, 2)
    saturates = np.abs(pairs[..., :1] + pairs[..., 1:]) > 2 * _SAFE
    clipped = np.where(saturates, pairs.clip(-_SAFE, _SAFE), pairs).reshape(signed.shape)
    remainders = _words((signed - clipped).astype(I8))
    bits = remainders.any(-2, keepdims=True) << np.arange(remainders.shape[-1])
    marks = bits.sum(-1, keepdims=True).astype(U32).view(I32)
    return [np.broadcast_to(marks, (*signed.shape[:-1], 1)), _words(clipped.astype(I8)), remainders]


def _rows_of(steps: int, has_remainders: bool) -> int:
    return (1 + steps) * (2 if has_remainders else 1)


def _words(x: Array) -> Array:
    return np.ascontiguousarray(x).view(I32)
