"""The checks that every row of the table of microkernels must pass."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from graph_support import ROWS, assert_matches_interpreter, build, native, sizes_of

from tilecast.backends.cpu.formats import table
from tilecast.backends.cpu.formats.levels import Levels
from tilecast.backends.cpu.kernels import library
from tilecast.backends.cpu.kernels.microkernel import routines_of
from tilecast.backends.cpu.lowering.packed_matmul import packed_matmul
from tilecast.ir import ops
from tilecast.ir.dtypes import F32

# Several slabs deep with a ragged last block, and a ragged last panel.
DEPTH, COLUMNS = 9000 + 19, 70


@contextmanager
def first_in_the_table(*rows):
    with (
        patch.object(table, "MICROKERNELS", (*rows, *table.MICROKERNELS)),
        patch.object(library, "_compiled", {}),
    ):
        yield


def dot_of_bytes(a, b, total):
    """What VNNI does in one instruction."""
    for shift in (0, 8, 16, 24):
        total += (a << shift >> 24) * (b << shift >> 24 & 255)
    return total


def assert_format_works(format, target):
    """Its kernels do what NumPy makes of its panels, and its precision stays within tolerance."""
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((DEPTH, COLUMNS), F32)}
    matrix = ops.Weight("w", F32, (DEPTH, COLUMNS))()

    def in_the_format(x):
        return packed_matmul(format.quantiser(x) if format.quantiser else x, matrix, format, target)

    sizes = [(1, 1), (13, 1)]
    assert_matches_interpreter(build(in_the_format, (ROWS, DEPTH)), target, weights, sizes, 1e-4)

    graph = build(lambda x: ops.matmul(x, matrix), (ROWS, DEPTH))
    run = native(graph, target, weights, precision=format.precision)
    for rows in (1, 7, 130):
        x = random.standard_normal((rows, DEPTH), F32)
        expected = x.astype(float) @ weights["w"]
        (actual,) = run([x], sizes_of(rows, 1))
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        assert format.tolerance / 30 < error < format.tolerance, f"{rows} rows"
    for rows in (1, 2, 8):  # streamed, and in tiles of other heights
        assert np.array_equal(run([x[:rows]], sizes_of(rows, 1))[0], actual[:rows])


def sampled_routines(target):
    """All microkernels, but of those for levels, which share their code, only the narrowest."""
    return [
        routine
        for routine in routines_of(target)
        if not isinstance(routine.microkernel.format, Levels) or routine.width == target.lanes
    ]
