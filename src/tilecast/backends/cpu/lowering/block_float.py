"""16-bit block float: runs of int16 along a product's depth, each run with a scale of its own.

x86 multiplies pairs of int16 twice as fast as floats. A block's scale keeps its norm under
sqrt(2^31), so by Cauchy-Schwarz no dot product of two blocks overflows an int32, whatever the
data, and nothing needs calibrating.

A row is stored in 32-bit words: for each block, its float32 scale and then its pairs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.backends.cpu.lowering.packing import PackedMatMul, pack
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, I16, I32, Array
from tilecast.ir.graph import Op, TensorType, Value
from tilecast.ir.sizes import Size

BLOCK = 256
BLOCK_WORDS = 1 + BLOCK // 2
GRAIN = 16  # a row is filled with zeros to a multiple of this, a whole vector on every target
LARGEST_NORM = 46000  # leaves room for rounding below 46,340
LARGEST_VALUE = 32767
SMALLEST_SCALE = 1e-37  # its inverse is finite


def padded(depth: int) -> int:
    return -(-depth // GRAIN) * GRAIN


def words(depth: int) -> int:
    return padded(depth) // 2 + -(-depth // BLOCK)


@dataclass(frozen=True)
class Quantise(Op):
    """Rows of float32 to rows of blocks. A block with a NaN or an infinity gets it as its scale.

    A second operand holds factors to multiply the rows by first, filled to a multiple of `GRAIN`.
    """

    def infer(self, *operands: TensorType) -> TensorType:
        shape: Any = operands[0].shape
        return TensorType(I32, (*shape[:-1], words(shape[-1])))

    def reference(self, x: Array, factors: Array | None = None) -> Array:
        *rows, depth = x.shape
        x = x if factors is None else x * factors[..., :depth]
        result = np.zeros((*rows, words(depth)), I32)
        for number, start in enumerate(range(0, depth, BLOCK)):
            block, stored = x[..., start : start + BLOCK], result[..., number * BLOCK_WORDS :]
            norm = np.sqrt(np.einsum("...k,...k", block, block, dtype=F64))
            largest = np.maximum(block.max(-1), -block.min(-1))
            scale = np.maximum(norm / LARGEST_NORM, largest / LARGEST_VALUE)
            scale = np.maximum(scale, SMALLEST_SCALE).astype(F32)
            stored.view(F32)[..., 0] = scale
            stored.view(I16)[..., 2 : 2 + block.shape[-1]] = np.rint(block / scale[..., None])
        return result


def dequantise(rows: Array) -> Array:
    rows = np.ascontiguousarray(rows)
    blocks = np.split(rows, range(BLOCK_WORDS, rows.shape[-1], BLOCK_WORDS), axis=-1)
    values = (it[..., 1:].view(I16) * it[..., :1].view(F32).astype(F64) for it in blocks)
    return np.concatenate(list(values), -1)


@dataclass(frozen=True)
class BlockMatMul(PackedMatMul):
    """The product of quantised rows and a packed matrix of quantised columns, in float32."""

    depth: int

    @property
    def name(self) -> str:
        return "block_matmul"

    def multiplications(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * self.depth

    def reference(self, a: Array, panels: Array) -> Array:
        columns = panels.swapaxes(-1, -2).reshape(*panels.shape[:-3], -1, panels.shape[-2])
        return dequantise(a) @ dequantise(columns[..., : self.columns, :]).swapaxes(-1, -2)


def equilibrated(a: Value, b: Value, scales: Value | None) -> tuple[Value, Value]:
    """The quantised rows of a * scales, and the matrix that gives a @ b with them."""
    if scales is None:
        return Quantise()(a), b
    depth: Any = b.shape[-2]
    down = ops.reshape(scales, (*scales.shape[scales.rank - b.rank : -2], depth, 1))
    return Quantise()(a, ops.pad(scales, -1, 0, padded(depth) - depth)), b / down


def block_matmul(a: Value, b: Value, width: int, scales: Value | None = None) -> Value:
    depth: Any = b.shape[-2]
    rows, b = equilibrated(a, b, scales)
    columns = ops.swap_axes(Quantise()(ops.swap_axes(b, -1, -2)), -1, -2)
    return BlockMatMul(b.shape[-1], depth)(rows, pack(columns, width))
