"""Every op, on every target that runs here, against its NumPy meaning."""

import itertools

import numpy as np
import pytest
from graph_support import COLUMNS, TOLERANCE, assert_matches_interpreter, build, native, sizes_of
from op_cases import CASES

from tilecast.backends.cpu.targets import chosen_target
from tilecast.ir import dtypes, ops
from tilecast.ir.graph import Op
from tilecast.ir.interpreter import interpret
from tilecast.ir.ops.pointwise import FUNCTIONS

TYPES = sorted(dtypes.ALL, key=str)
FLOAT_EDGES = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    3.5,
    7,
    1e-6,
    1e-40,
    -13,
    100,
    300.5,
    -70000,
    3e9,
    1e30,
    np.inf,
    -np.inf,
    np.nan,
]


def edge_values(dtype):
    if dtype in dtypes.FLOATS:
        with np.errstate(over="ignore"):
            return np.array(FLOAT_EDGES).astype(dtype)
    ordinary = np.array([0, 1, 2, -1, -2, 7, -7, 31, 64, 100]).astype(dtype)
    return np.concatenate([ordinary, np.array(dtypes.extremes(dtype), dtype)])


def assert_each_close(actual, expected):
    assert actual.dtype == expected.dtype
    if expected.dtype in dtypes.FLOATS:
        tolerance = TOLERANCE[expected.dtype] / 10
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, 1e-44)
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("case", CASES)
def test_op_matches_reference(case, target):
    assert_matches_interpreter(CASES[case], target)


def test_every_op_has_a_case():
    tested = {type(node.op) for graph in CASES.values() for node in graph.nodes}
    exported = [getattr(ops, name) for name in ops.__all__]
    concrete = {
        it
        for it in exported
        if isinstance(it, type) and issubclass(it, Op) and not it.__subclasses__()
    }
    tested_in_use = {ops.Weight, ops.Fused, ops.Cast, ops.TruePositions}
    tested_in_use |= {ops.Pages, ops.BlockTable, ops.Spans, ops.WindowSpans, ops.PagedAppend}
    tested_in_use |= {ops.FindSize, ops.RequireSize}
    assert concrete - tested <= tested_in_use


@pytest.mark.parametrize("function", FUNCTIONS)
def test_function_on_edge_values(function, target):
    rule = FUNCTIONS[function]
    types = [it for it in TYPES if it in rule.takes]
    if target != chosen_target():  # the others differ in vector width, which a few types cover
        types = [it for it in types if it in (dtypes.F32, dtypes.I64, dtypes.U8, dtypes.BOOL)]
    for dtype in types:
        rows = itertools.product(edge_values(dtype), repeat=rule.arity)
        arguments = [np.array(column, dtype) for column in zip(*rows, strict=True)]
        graph = build(ops.Elementwise(function), *[(COLUMNS,)] * rule.arity, dtype=dtype)
        (actual,) = native(graph, target)(arguments, sizes_of(1, len(arguments[0])))
        assert_each_close(actual, *interpret(graph, arguments))


@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts_round_and_saturate(source):
    x = edge_values(source)
    graph = build(lambda x: tuple(ops.cast(x, it) for it in TYPES), x.shape, dtype=source)
    for actual, expected in zip(native(graph)([x]), interpret(graph, [x]), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_equal(actual.tolist(), expected.tolist())


@pytest.mark.parametrize("dtype", [dtypes.F16, dtypes.BF16], ids=str)
def test_sixteen_bit_floats_convert_exactly(dtype, target):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    (wide,) = native(build(ops.widen, every.shape, dtype=dtype), target)([every])
    np.testing.assert_array_equal(wide, every.astype(np.float32))

    ordered = np.unique(wide[np.isfinite(wide)])
    ties = ordered[:-1] / 2 + ordered[1:] / 2
    x = np.concatenate(
        [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520]], dtype="f4"
    )
    (narrow,) = native(build(lambda x: ops.cast(x, dtype), x.shape), target)([x])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(narrow.view(np.uint16), x.astype(dtype).view(np.uint16))


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        ("exp", -87, 88),
        *((it, 1e-3, 50) for it in ("log", "log2", "log10")),
        ("erf", -6, 6),
        ("tanh", -12, 12),
        *((it, -reach, reach) for it in ("sin", "cos") for reach in (10, 2e6)),
    ],
)
def test_vector_maths_is_within_three_ulps(function, low, high, target):
    x = np.concatenate([np.linspace(low, high, 200_001), np.geomspace(1e-30, 1, 1000)]).astype("f4")
    (actual,) = native(build(ops.Elementwise(function), x.shape), target)([x])
    exact = FUNCTIONS[function].reference(x.astype(float))
    assert np.max(np.abs(actual - exact) / np.spacing(np.abs(exact).astype("f4"))) < 3


def test_gelu_is_as_close_as_its_formula_in_float32(target):
    x = np.concatenate([np.linspace(-9, 9, 200_001), np.geomspace(1e-30, 1e30, 999)]).astype("f4")
    x = np.concatenate([x, -x, np.array([np.inf, -np.inf, np.nan], "f4")])
    (actual,) = native(build(ops.Activation("gelu"), x.shape), target)([x])
    with np.errstate(invalid="ignore"):
        exact = x * (1 + FUNCTIONS["erf"].reference(x.astype(float) * 0.5**0.5)) / 2
    assert np.max(np.abs(actual[:-3] - exact[:-3]) / np.abs(x[:-3]).clip(1e-30)) < 2e-7
    assert not actual[:-3][x[:-3] < -6].any()
    np.testing.assert_array_equal(actual[-3:], exact[-3:])


@pytest.mark.parametrize(("base", "low", "high"), [(2, -149, 127), (10, -37, 38)])
def test_logarithms_are_exact_at_the_powers_of_their_base(base, low, high, target):
    exponents = np.arange(low, high + 1)
    x = (float(base) ** exponents).astype("f4")
    (actual,) = native(build(ops.Elementwise(f"log{base}"), x.shape), target)([x])
    np.testing.assert_array_equal(actual, exponents)


def test_a_long_sum_does_not_drift():
    x = np.full(5_000_000, 0.1, np.float32)
    (total,) = native(build(ops.Reduce("add", (0,)), x.shape))([x])
    assert total[0] == np.float32(x.astype(float).sum())
