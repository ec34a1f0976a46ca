"""Loads a tile, having checked it against the portable one: not every tile has met its CPU."""

import ctypes
from functools import cache

import numpy as np

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.kernels.tile import tile_routine
from tilecast.backends.cpu.targets import PORTABLE, Target
from tilecast.errors import UnsupportedError
from tilecast.ir.dtypes import F32, Array

_ROUTINE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 10)
_DEPTH = 19  # enough for the unrolled loop and its remainder


@cache
def checked_tile(target: Target, width: int) -> int:
    """The address of the routine."""
    address = jit.load(tile_routine(target, width))
    if target != PORTABLE and not agrees_with_portable(address, target, width):
        raise UnsupportedError(
            f"the {target.name} tile gives wrong results on this CPU",
            fix="set TILECAST_TILE=portable, and report this with the output of `tilecast info`",
        )
    return address


def agrees_with_portable(address: int, target: Target, width: int) -> bool:
    # Small integers sum exactly, in any order, with or without fused multiply-adds.
    random = np.random.default_rng(0)
    shapes = (target.rows, _DEPTH), (_DEPTH, width), (target.rows, width)
    a, b, start = (random.integers(-99, 99, shape).astype(F32) for shape in shapes)
    portable, step = checked_tile(PORTABLE, PORTABLE.lanes), PORTABLE.lanes
    expected = start.copy()
    for row, column in np.ndindex(target.rows, width // step):
        columns = slice(column * step, (column + 1) * step)
        _accumulate(portable, a[row : row + 1], b[:, columns].copy(), expected[row:, columns])
    for rows in range(1, target.rows + 1):
        actual = start.copy()
        _accumulate(address, a[:rows], b, actual)
        if not np.array_equal(actual, np.concatenate([expected[:rows], start[rows:]])):
            return False
    return True


def _accumulate(address: int, a: Array, b: Array, c: Array) -> None:
    operands = a.ctypes.data, _DEPTH, b.ctypes.data, c.ctypes.data, c.strides[0] // F32.itemsize
    _ROUTINE(address)(len(a), _DEPTH, *operands, True, b.ctypes.data, 0)
