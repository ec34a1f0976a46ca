"""Loads microkernels, each checked against its format's meaning: not all have met their CPU."""

import ctypes
from functools import cache

import numpy as np

from tilecast.backends.cpu import jit
from tilecast.backends.cpu.formats.register_tile import Start, TileArguments
from tilecast.backends.cpu.kernels.microkernel import Routine, routines_called_by
from tilecast.backends.cpu.lang.code import Code
from tilecast.errors import UnsupportedError
from tilecast.ir import ops
from tilecast.ir.dtypes import F32, F64, I32, Array, working_type
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(TileArguments._fields))
_DEPTH = 256 + 51  # a whole block and a short one, or an unrolled loop and its remainder
_ROUNDING = 1e-3  # a sum is about 10 and errs by under 1e-4, and one of its products is about 0.3


def load_with_microkernels(code: Code) -> int:
    """The address of the compiled function, linked to the microkernels that it calls."""
    called = routines_called_by(code)
    return jit.load(code, {routine.name: checked_routine(routine) for routine in called})


@cache
def checked_routine(routine: Routine) -> int:
    """The address of the compiled microkernel."""
    address = jit.load(routine.code())
    if not _is_right(routine, address):
        raise UnsupportedError(
            f"the {routine.target.name} microkernel gives wrong results on this CPU",
            fix="set TILECAST_TILE=portable, and report this with the output of `tilecast info`",
        )
    return address


def _is_right(routine: Routine, address: int) -> bool:
    format, height, width = routine.microkernel.format, routine.microkernel.rows, routine.width
    random = np.random.default_rng(0)
    columns = routine.microkernel.streams * width
    shapes = (height, _DEPTH), (_DEPTH, columns), (height, columns)
    a, b, before = (random.uniform(-1, 1, shape).astype(F32) for shape in shapes)
    if format.sum_dtype != F32:
        a, b, before = np.rint(127 * a), np.rint(127 * b), (255 * before).astype(format.sum_dtype)

    b = format.representable(b)
    matrix = ops.Input("matrix", F32, b.shape)()
    (panels,) = interpret(Graph((matrix,), (format.prepack(matrix, width),)), [b])
    rows = format.quantiser.reference(a) if format.quantiser else a
    left = format.quantiser.dequantise(rows) if format.quantiser else a
    right = np.hstack([*format.dequantise(panels.astype(working_type(panels.dtype)))])
    depth = min(left.shape[1], len(right))
    expected = before + np.einsum("ik,kj", left[:, :depth], right[:depth], dtype=F64)

    panels = np.ascontiguousarray(panels)
    tiles = [(count, 1) for count in range(1, height + 1)]
    tiles += [(count + 1, len(panels)) for count in range(routine.microkernel.streaming_rows)]
    for count, streams in tiles:
        actual, wanted = before.copy(), before.astype(F64)
        changed = np.s_[:count, : streams * width]
        wanted[changed] = expected[changed]
        _accumulate(address, rows[:count], panels[:streams], actual)
        if not np.abs(actual - wanted).max() < _ROUNDING:
            return False
    return not format.widened or _widens_right(routine, address, panels[:1], right[:depth, :width])


def _widens_right(routine: Routine, address: int, panels: Array, expected: Array) -> bool:
    format = routine.microkernel.format
    assert format.widened and format.quantiser
    wide = np.zeros((1, format.quantiser.words(len(expected)), routine.width), I32)
    _accumulate(address, wide[:0, :, 0], panels, wide)
    return np.array_equal(format.widened.dequantise(wide)[0], expected)


def _accumulate(address: int, a: Array, b: Array, c: Array) -> None:
    rows, depth = a.shape
    operands = a.ctypes.data, depth, b.ctypes.data, c.ctypes.data, c.shape[1]
    apart = (b[0].size, b.shape[-1]) if len(b) > 1 else (0, 0)
    _SIGNATURE(address)(rows, depth, *operands, Start.ADD, b.ctypes.data, 0, *apart)
