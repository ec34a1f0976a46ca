"""Exact products of integers that fit 16 bits, as those of a quantised model do.

They lie as in block float, with scales of 1, but the sums stay int32 from first to last.
"""

import numpy as np

from tilecast.backends.cpu.formats.block_float import BLOCK, BlockQuantiser
from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import pack
from tilecast.backends.cpu.formats.register_tile import RegisterTile
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, I16, I32, Array
from tilecast.ir.graph import Value


class Narrower(BlockQuantiser):
    """Takes floats that are whole numbers."""

    def reference(self, x: Array, factors: Array | None = None) -> Array:
        *rows, depth = x.shape
        result = np.zeros((*rows, self.words(depth)), I32)
        for number, start in enumerate(range(0, depth, BLOCK)):
            block, stored = x[..., start : start + BLOCK], result[..., number * self.block_words :]
            stored.view(F32)[..., 0] = 1
            stored.view(I16)[..., 2 : 2 + block.shape[-1]] = block
        return result

    def emit_block(
        self, k: Code, values: Ptr, factors: Ptr | None, count: Vec, stored: Ptr
    ) -> None:
        stored.viewed_as(F32)[0] = k.constant(1, F32)
        with k.loop(0, count, self.grain) as at:
            whole = (values + at).load(self.grain).to(I32)
            ((stored + 1).viewed_as(I16) + at).store(whole.to(I16))


NARROWER = Narrower()


class SmallIntegers(Format):
    name = "integer"
    precision = "any"  # no option asks for it, since it rounds nothing
    tolerance = 0
    dtype = I32
    sum_dtype = I32
    quantiser = NARROWER

    def prepack(self, matrix: Value, width: int) -> Value:
        return pack(ops.swap_axes(NARROWER(ops.swap_axes(matrix, -1, -2)), -1, -2), width)

    def dequantise(self, panels: Array) -> Array:
        return NARROWER.dequantise(panels.swapaxes(-1, -2)).swapaxes(-1, -2)

    def multiply(self, tile: RegisterTile) -> None:
        with tile.integer_blocks(self.block_steps) as (sums, start, stop):
            tile.add_products(sums, start + 1, stop, tile.load_row)


SMALL_INTEGERS = SmallIntegers()
