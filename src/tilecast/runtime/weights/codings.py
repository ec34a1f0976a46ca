"""The ways in which a float32 source weight may be stored as small integers."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tilecast.ir.dtypes import BY_NAME, F32, U8, Array
from tilecast.runtime.weights.grid import Grid
from tilecast.runtime.weights.rounding import Rounding


class BlockType(NamedTuple):
    weights: int
    size: int  # in bytes
    grid: Grid


GGUF_BLOCK_TYPES = {
    "Q4_0": BlockType(32, 18, Grid(4, 32)),
    "Q4_1": BlockType(32, 20, Grid(4, 32, is_affine=True)),
    "Q5_0": BlockType(32, 22, Grid(5, 32)),
    "Q5_1": BlockType(32, 24, Grid(5, 32, is_affine=True)),
    "Q8_0": BlockType(32, 34, Grid(8, 32)),
    "Q2_K": BlockType(256, 84, Grid(2, 16, is_affine=True)),
    "Q3_K": BlockType(256, 110, Grid(3, 16)),
    "Q4_K": BlockType(256, 144, Grid(4, 32, is_affine=True)),
    "Q5_K": BlockType(256, 176, Grid(5, 32, is_affine=True)),
    "Q6_K": BlockType(256, 210, Grid(6, 16)),
}


@dataclass(frozen=True)
class GgufBlocks:
    """Each row is its blocks, as they lie in a GGUF file."""

    block_type: str
    shape: tuple[int, ...]

    @property
    def grid(self) -> Grid:
        return GGUF_BLOCK_TYPES[self.block_type].grid

    @property
    def stored_shape(self) -> tuple[int, ...]:
        weights, size, _ = GGUF_BLOCK_TYPES[self.block_type]
        return *self.shape[:-1], self.shape[-1] // weights * size

    def decode(self, data: Array, rows: slice = slice(None)) -> Array:
        import gguf  # slow to import, and a warm start decodes nothing

        with np.errstate(all="ignore"):
            return gguf.dequantize(data[rows], gguf.GGMLQuantizationType[self.block_type])

    def described(self) -> list[Any]:
        return ["gguf", self.block_type, self.shape]


@dataclass(frozen=True)
class ScaledLevels:
    """(level - zero) * step, as GPTQ and its kin have it.

    A row holds the float32 step of each run, their zeros, and then the levels. Levels and zeros are
    unsigned, and two levels of up to 4 bits share a byte.
    """

    grid: Grid
    shape: tuple[int, ...]

    _NIBBLE: ClassVar[int] = 4

    @property
    def stored_shape(self) -> tuple[int, ...]:
        *rows, depth = self.shape
        levels = -(-depth // 2) if self.grid.bits <= self._NIBBLE else depth
        return *rows, depth // self.grid.run * (F32.itemsize + 1) + levels

    def encode(self, levels: Array, zeros: Array, steps: Array) -> Array:
        if self.grid.bits <= self._NIBBLE:
            levels = np.pad(levels, [(0, 0), (0, levels.shape[1] % 2)])
            levels = levels[:, ::2] | levels[:, 1::2] << self._NIBBLE
        return np.concatenate([steps.astype(F32, "C").view(U8), zeros, levels], -1)

    def decode(self, data: Array, rows: slice = slice(None)) -> Array:
        depth, runs = self.shape[-1], self.shape[-1] // self.grid.run
        ends = runs * F32.itemsize, runs * (F32.itemsize + 1)
        steps, zeros, levels = np.split(data[rows], ends, -1)
        outer = levels.shape[:-1]
        if self.grid.bits <= self._NIBBLE:
            pairs = np.stack([levels & 15, levels >> self._NIBBLE], -1)
            levels = pairs.reshape(*outer, 2 * levels.shape[-1])[..., :depth]
        values = levels.reshape(*outer, runs, self.grid.run).astype(F32) - zeros[..., None]
        return (values * np.ascontiguousarray(steps).view(F32)[..., None]).reshape(*outer, depth)

    def described(self) -> list[Any]:
        return ["levels", self.grid.bits, self.grid.run, self.grid.is_affine, self.shape]


Coding: TypeAlias = Rounding | GgufBlocks | ScaledLevels


def coding_from(described: list[Any]) -> Coding | None:
    """The inverse of `described`. None for what no coding gives."""
    *fields, sizes = described
    if not (isinstance(sizes, list) and sizes and all(type(it) is int and it > 0 for it in sizes)):
        return None
    shape = tuple(sizes)
    match fields:
        case ["rounded", "int8" | "int16" as integer]:
            return Rounding(BY_NAME[integer], shape)
        case ["gguf", str(name)] if name in GGUF_BLOCK_TYPES:
            return None if shape[-1] % GGUF_BLOCK_TYPES[name].weights else GgufBlocks(name, shape)
        case ["levels", int(bits), int(run), bool(is_affine)] if 1 <= bits <= 8 and run > 0:
            return None if shape[-1] % run else ScaledLevels(Grid(bits, run, is_affine), shape)
    return None
