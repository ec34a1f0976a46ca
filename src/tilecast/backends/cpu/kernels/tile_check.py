"""Loads a tile, having checked it against the portable one: not every tile has met its CPU."""

import ctypes
from functools import cache

import numpy as np

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.kernels.tile import TILE_PARAMETERS, Start, Tile, tile_routine
from tilecast.backends.cpu.targets import PORTABLE, Target
from tilecast.errors import UnsupportedError
from tilecast.ir.dtypes import F32, I8, I16, I32, Array

_ROUTINE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * TILE_PARAMETERS)
# Enough for a float tile's unrolled loop and its remainder, and one short block.
_DEPTHS = {F32: 19, I32: 32, I8: 32}


@cache
def checked_tile(target: Target, tile: Tile) -> int:
    """The address of the routine."""
    address = jit.load(tile_routine(target, tile))
    if target != PORTABLE and not _agrees_with_portable(address, target, tile):
        raise UnsupportedError(
            f"the {target.name} tile gives wrong results on this CPU",
            fix="set TILECAST_TILE=portable, and report this with the output of `tilecast info`",
        )
    return address


def _agrees_with_portable(address: int, target: Target, tile: Tile) -> bool:
    # Small integers sum exactly, in any order, with or without fused multiply-adds.
    random, depth = np.random.default_rng(0), _DEPTHS[tile.dtype]
    shapes = (target.rows, depth), (depth, tile.width), (target.rows, tile.width)
    a, b, start = (random.integers(-99, 99, shape).astype(F32) for shape in shapes)
    portable, step = checked_tile(PORTABLE, Tile(PORTABLE.lanes)), PORTABLE.lanes
    expected = start.copy()
    for row, column in np.ndindex(target.rows, tile.width // step):
        columns = slice(column * step, (column + 1) * step)
        _accumulate(portable, a[row : row + 1], b[:, columns].copy(), expected[row:, columns])

    if tile.dtype == I32:
        a, b = _as_block(a, scale=2), _as_block(b.T, scale=0.5).T.copy()
    elif tile.dtype == I8:
        a, b = _as_block(a, scale=2), _as_run(b, scale=0.125, multiplier=4)
    for rows in range(1, target.rows + 1):
        actual = start.copy()
        _accumulate(address, a[:rows], b, actual)
        if not np.array_equal(actual, np.concatenate([expected[:rows], start[rows:]])):
            return False
    return True


def _as_block(rows: Array, scale: float) -> Array:
    scales = np.full((len(rows), 1), scale, F32)
    return np.hstack([scales.view(I32), rows.astype(I16, order="C").view(I32)])


def _as_run(panel: Array, scale: float, multiplier: int) -> Array:
    width = panel.shape[1]
    pairs = panel.astype(I8).reshape(-1, 2, width).swapaxes(1, 2)
    parts = np.full(width, scale, F32).view(I8), np.full(width, multiplier, I8), pairs.ravel()
    return np.concatenate(parts)


def _accumulate(address: int, a: Array, b: Array, c: Array) -> None:
    rows, depth = a.shape
    operands = a.ctypes.data, depth, b.ctypes.data, c.ctypes.data, c.strides[0] // F32.itemsize
    _ROUTINE(address)(rows, depth, *operands, Start.ADD, b.ctypes.data, 0)
