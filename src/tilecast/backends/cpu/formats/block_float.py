"""16-bit block float: runs of int16 along a product's depth, each run with a scale of its own.

x86 multiplies pairs of int16 twice as fast as floats. A block's scale keeps its norm under
sqrt(2^31), so by Cauchy-Schwarz no dot product of two blocks overflows an int32, whatever the
data, and nothing needs calibrating.

The columns of the right operand are quantised just as the rows of the left are.
"""

import numpy as np

from tilecast.backends.cpu.formats.format import Format
from tilecast.backends.cpu.formats.panels import pack
from tilecast.backends.cpu.formats.quantiser import Quantiser
from tilecast.backends.cpu.formats.register_tile import RegisterTile
from tilecast.backends.cpu.lang.code import Code
from tilecast.backends.cpu.lang.maths import ROUNDER
from tilecast.backends.cpu.lang.memory import Ptr
from tilecast.backends.cpu.lang.vec import Vec, fma, intrinsic, select
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, I16, I32, Array
from tilecast.ir.graph import Value
from tilecast.ir.sizes import at_most, product
from tilecast.passes.static import is_static

BLOCK = 256
SMALLEST_SCALE = 1e-37  # its inverse is finite
LARGEST_NORM = 46000  # leaves room for rounding below 46,340
_LARGEST_VALUE = 32767
_THINNEST = 64
_FEWEST_ROWS_FOR_A_VARYING_MATRIX = 512


class BlockQuantiser(Quantiser):
    """Quantises to pairs of int16. A block with a NaN or an infinity gets that as its scale."""

    block = BLOCK
    per_word = 2
    grain = 16  # a whole vector on every target, and whole turns of the microkernel's loop
    precision = "16bit"

    def reference(self, x: Array, factors: Array | None = None) -> Array:
        *rows, depth = x.shape
        x = x if factors is None else x * factors[..., :depth]
        result = np.zeros((*rows, self.words(depth)), I32)
        for number, start in enumerate(range(0, depth, BLOCK)):
            block, stored = x[..., start : start + BLOCK], result[..., number * self.block_words :]
            norm = np.sqrt(np.einsum("...k,...k", block, block, dtype=F64))
            largest = np.maximum(block.max(-1), -block.min(-1))
            scale = np.maximum(norm / LARGEST_NORM, largest / _LARGEST_VALUE)
            scale = np.maximum(scale, SMALLEST_SCALE).astype(F32)
            stored.view(F32)[..., 0] = scale
            stored.view(I16)[..., 2 : 2 + block.shape[-1]] = np.rint(block / scale[..., None])
        return result

    def dequantise(self, rows: Array) -> Array:
        starts = range(self.block_words, rows.shape[-1], self.block_words)
        values = [
            block[..., 1:].view(I16) * block[..., :1].view(F32).astype(F64)
            for block in np.split(np.ascontiguousarray(rows), starts, axis=-1)
        ]
        return np.concatenate(values, -1)

    def emit_block(
        self, k: Code, values: Ptr, factors: Ptr | None, count: Vec, stored: Ptr
    ) -> None:
        lanes = self.grain

        def read(at: Vec) -> Vec:
            x = (values + at).load(lanes)
            return x * (factors + at).load(lanes) if factors else x

        largest, squares = (k.variable(k.constant(0, F32).spread(lanes)) for _ in range(2))
        with k.loop(0, count, lanes) as at:
            x = read(at)
            largest.value = abs(x).bits_as(I32).maximum(largest.value.bits_as(I32)).bits_as(F32)
            squares.value = fma(x, x, squares.value)
        # As integers, NaN is greatest.
        peak = largest.value.bits_as(I32).fold("maximum").bits_as(F32)
        # Where the squares leave float32's range, the norm's bound of 16 times the peak stands in.
        in_range = (peak > 1e-15) & (peak < 1e15)
        norm_scale = intrinsic("sqrt", squares.value.fold("add")) * (1 / LARGEST_NORM)
        norm_scale = select(in_range, norm_scale, peak * (BLOCK**0.5 / LARGEST_NORM))
        scale = norm_scale.maximum(peak * (1 / _LARGEST_VALUE)).maximum(SMALLEST_SCALE)
        stored.viewed_as(F32)[0] = scale

        inverse, pairs = 1 / scale, (stored + 1).viewed_as(I16)
        with k.loop(0, count, lanes) as at:
            (pairs + at).store(fma(read(at), inverse, ROUNDER).bits_as(I32).to(I16))


BLOCK_QUANTISER = BlockQuantiser()


class BlockFloat(Format):
    name = "block"
    precision = "16bit"
    tolerance = 3e-4
    dtype = I32
    quantiser = BLOCK_QUANTISER

    def prepack(self, matrix: Value, width: int) -> Value:
        columns = BLOCK_QUANTISER(ops.swap_axes(matrix, -1, -2))
        return pack(ops.swap_axes(columns, -1, -2), width)

    def dequantise(self, panels: Array) -> Array:
        return BLOCK_QUANTISER.dequantise(panels.swapaxes(-1, -2)).swapaxes(-1, -2)

    def multiply(self, tile: RegisterTile) -> None:
        with tile.blocks(self.block_steps) as (sums, start, stop):
            scales = (tile.panel + start * tile.width).viewed_as(F32)
            tile.add_products(sums, start + 1, stop, tile.load_row)
            tile.store_block(sums, start, scales)

    def pays_for(self, a: Value, b: Value) -> bool:
        return repays_quantising_rows(b) and (is_static(b) or _has_many_rows(a, b))


def repays_quantising_rows(b: Value) -> bool:
    """Whether the right operand is large enough: the left's rows are quantised at every call."""
    return all(at_most(_THINNEST, size) for size in b.shape[-2:])


def _has_many_rows(a: Value, b: Value) -> bool:
    """Enough to repay quantising one matrix of fixed sizes at every call, as for an input."""
    is_fixed = b.rank == 2 and all(isinstance(size, int) for size in b.shape)
    return is_fixed and at_most(_FEWEST_ROWS_FOR_A_VARYING_MATRIX, product(a.shape[:-1]))
