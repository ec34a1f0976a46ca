"""Helpers for comparing native code with NumPy. They need no torch."""

import numpy as np

from tilecast import compiler
from tilecast.backends.cpu.executable import CpuExecutable
from tilecast.backends.cpu.formats.block_float import BlockFloat
from tilecast.backends.cpu.formats.table import microkernels_of
from tilecast.backends.cpu.targets import chosen_target
from tilecast.ir import dtypes, ops
from tilecast.ir.graph import Graph
from tilecast.ir.interpreter import interpret
from tilecast.ir.sizes import evaluate, symbol
from tilecast.passes.pipeline import optimise
from tilecast.runtime.options import Options
from tilecast.runtime.weights.store import WeightStore

ROWS, COLUMNS = symbol("rows", 1), symbol("columns", 1)
# Around every vector width, and past one panel of the widest tile.
AWKWARD = [(1, 1), (2, 3), (1, 4), (3, 7), (5, 8), (6, 15), (7, 16), (1, 17), (13, 65), (50, 130)]
TOLERANCE = {dtypes.F16: 2e-3, dtypes.BF16: 2e-2, dtypes.F32: 2e-5, dtypes.F64: 1e-12}


def build(function, *shapes, dtype=dtypes.F32):
    """The graph of `function`. A shape may be paired with its own type, as (shape, dtype)."""
    typed = [it if it and isinstance(it[0], tuple) else (it, dtype) for it in shapes]
    inputs = tuple(ops.Input(f"x{at}", kind, shape)() for at, (shape, kind) in enumerate(typed))
    outputs = function(*inputs)
    return Graph(inputs, outputs if isinstance(outputs, tuple) else (outputs,))


def has_block_float():
    return BlockFloat() in microkernels_of(chosen_target())


def sizes_of(rows, columns):
    return {next(iter(ROWS.symbols)): rows, next(iter(COLUMNS.symbols)): columns}


def random_array(random, shape, dtype):
    if dtype in dtypes.FLOATS:
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    if dtype == dtypes.BOOL:
        return np.asarray(random.random(shape) < 0.6)
    return np.asarray(random.integers(-9 if dtype.kind == "i" else 0, 10, shape)).astype(dtype)


def random_arguments(graph, sizes, seed=0):
    random = np.random.default_rng(seed)
    shapes = ([evaluate(size, sizes) for size in it.shape] for it in graph.inputs)
    return [
        random_array(random, shape, it.dtype)
        for shape, it in zip(shapes, graph.inputs, strict=True)
    ]


def native(graph, target=None, weights=None, threads=2, **options):
    """The graph as a function of a list of arrays, and of sizes."""
    store, options = WeightStore.of(weights or {}), Options(threads=threads, **options)
    if target is None:
        executable = compiler.build(graph, store, options)
    else:
        executable = CpuExecutable(optimise(graph, options.skipped_by), store, target, options)
    return lambda arguments, sizes=None: executable.run(arguments, tuple((sizes or {}).items()))


def assert_close(actual, expected, tolerance=None, note="", least_scale=0):
    """Each element within `tolerance` of the largest finite one; exact for integers."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    if expected.dtype not in dtypes.FLOATS:
        np.testing.assert_array_equal(actual, expected, err_msg=note)
        return
    tolerance = tolerance or TOLERANCE[expected.dtype]
    actual, expected = actual.astype(float), expected.astype(float)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=least_scale)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=note)


def assert_matches_interpreter(
    graph, target=None, weights=None, sizes=AWKWARD, tolerance=None, **options
):
    run = native(graph, target, weights, **options)
    for rows, columns in sizes if graph.symbols else sizes[:1]:
        known = sizes_of(rows, columns)
        arguments = random_arguments(graph, known, seed=rows)
        expected = interpret(graph, arguments, (weights or {}).__getitem__, known)
        for ours, theirs in zip(run(arguments, known), expected, strict=True):
            assert_close(ours, theirs, tolerance, f"at {rows} x {columns}", least_scale=0.01)
