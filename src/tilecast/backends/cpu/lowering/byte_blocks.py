"""8-bit weights, with a step of their own for each run of 32, multiplied as 16-bit block float.

A weight is its byte, times its run's whole multiplier, times its block's scale. The first two
make an int16 of `block_float`, so the tile widens bytes as it loads them and sums as it does there.

A panel holds, for each block, the float32 scale of every column, and then for each run the
multiplier of every column and the run's 16 rows of pairs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecast.backends.cpu.lowering import block_float as blocks
from tilecast.backends.cpu.lowering.block_float import BLOCK, BlockMatMul, dequantise, equilibrated
from tilecast.backends.cpu.lowering.packing import pack
from tilecast.ir.dtypes import F32, F64, I8, U8, Array
from tilecast.ir.graph import Op, TensorType, Value

RUN = 32
RUN_BYTES = 1 + RUN  # for each column
BLOCK_BYTES = F32.itemsize + BLOCK // RUN * RUN_BYTES
_LARGEST_BYTE, _LARGEST_MULTIPLIER = 127, 255
_LARGEST_NORM = 44000  # rounding may add 16 times half a multiplier


def column_bytes(depth: int) -> int:
    return -(-depth // RUN) * RUN_BYTES + -(-depth // BLOCK) * F32.itemsize


@dataclass(frozen=True)
class QuantisePanels(Op):
    """Panels of float32 to panels of bytes, whose last two axes only give their size."""

    def infer(self, *operands: TensorType) -> TensorType:
        shape: Any = operands[0].shape
        return TensorType(I8, (*shape[:-2], column_bytes(shape[-2]), shape[-1]))

    def reference(self, panels: Array) -> Array:
        *outer, depth, width = panels.shape
        parts = []
        for start in range(0, depth, BLOCK):
            block = panels[..., start : start + BLOCK, :]
            block = np.pad(block, [*[(0, 0)] * len(outer), (0, -block.shape[-2] % RUN), (0, 0)])
            parts += _quantise_block(block.reshape(*outer, -1, RUN, width))
        return np.concatenate([it.reshape(*outer, -1, width) for it in parts], -2)


def _quantise_block(runs: Array) -> list[Array]:
    steps = np.maximum(runs.max(-2), -runs.min(-2)) / _LARGEST_BYTE
    norm = np.sqrt(np.einsum("...rkw,...rkw->...w", runs, runs, dtype=F64))
    scale = np.maximum(norm / _LARGEST_NORM, steps.max(-2) / _LARGEST_MULTIPLIER)
    scale = np.maximum(scale, blocks.SMALLEST_SCALE).astype(F32)[..., None, :]
    multipliers = np.clip(np.ceil(steps / scale), 1, _LARGEST_MULTIPLIER)[..., None, :]
    weights = np.rint(runs / (multipliers * scale[..., None, :])).astype(I8)
    *outer, _, width = runs.shape
    pairs = weights.reshape(*outer, RUN // 2, 2, width).swapaxes(-1, -2).reshape(runs.shape)
    return [scale.view(I8), np.concatenate([multipliers.astype(U8).view(I8), pairs], -2)]


def dequantise_panels(panels: Array) -> Array:
    *outer, size, width = panels.shape
    parts = []
    for block in np.split(panels, range(BLOCK_BYTES, size, BLOCK_BYTES), -2):
        scale = block[..., : F32.itemsize, :].reshape(*outer, 1, -1).view(F32).astype(F64)
        runs = block[..., F32.itemsize :, :].reshape(*outer, -1, RUN_BYTES, width)
        pairs = runs[..., 1:, :].reshape(*outer, -1, RUN // 2, width, 2).swapaxes(-1, -2)
        weights = pairs.reshape(*outer, -1, RUN, width) * runs[..., :1, :].view(U8).astype(F64)
        parts.append(weights.reshape(*outer, -1, width) * scale)
    return np.concatenate(parts, -2)


@dataclass(frozen=True)
class ByteMatMul(BlockMatMul):
    """The product of rows of 16-bit blocks and panels of bytes, in float32."""

    @property
    def name(self) -> str:
        return "byte_matmul"

    def reference(self, a: Array, panels: Array) -> Array:
        matrix = np.concatenate(np.moveaxis(dequantise_panels(panels), -3, 0), -1)
        return dequantise(a)[..., : self.depth] @ matrix[..., : self.depth, : self.columns]


def byte_matmul(a: Value, b: Value, width: int, scales: Value | None = None) -> Value:
    depth: Any = b.shape[-2]
    rows, b = equilibrated(a, b, scales)
    return ByteMatMul(b.shape[-1], depth)(rows, QuantisePanels()(pack(b, width)))
